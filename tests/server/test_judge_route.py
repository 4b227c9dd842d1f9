"""POST /judge, and a reward that uses a server."""

import pytest

from server import post
from stepbox.integrations.verl import compute_score

ADD = "def add(a, b): return a + b"
TEST = ["assert add(2, 3) == 5"]


def test_the_verdict_is_the_judges(server):
    test = "def test_right(): assert add(1, 1) == 2\ndef test_wrong(): assert add(1, 1) == 3"
    given = [{"call": "add", "args": [2, 3], "returns": 5}, {"test": test}]
    status, verdict = post(server, {"solution": ADD, "cases": given, "each_test": True}, "/judge")
    assert (status, verdict["passed"], verdict["score"]) == (200, False, 0.5)
    assert [each["passed"] for each in verdict["cases"][1]["tests"]] == [True, False]


@pytest.mark.parametrize(
    ("solution", "name"),
    [
        ("import sys; sys.exit(0)", "runtime_error"),
        ("while True: 0 if globals() else 1", "time_limit"),
        (f"{ADD}\ndata = bytearray(3 << 29)", "memory_limit"),
        (f"{ADD}\nbreakpoint", "runtime_error"),
    ],
)
def test_cheats_fail_and_the_servers_limits_and_rules_hold(server, solution, name):
    body = {"solution": solution, "cases": TEST, "limits": {"timeout": 0.3}}
    assert post(server, body, "/judge")[1]["cases"][0]["verdict"] == name


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"solution": 1}, "must be a str"),
        ({"cases": []}, "at least one"),
        ({"cases": TEST * 10_001}, "at most"),
        ({"cases": ["assert ("]}, "cannot run"),
        ({"policy": {}}, "no option"),
        ({"limits": {"memory": "2GiB"}}, "no Limits.memory above"),
        ({"limits": {"timeout": None}}, "no Limits.timeout above"),
        ({"cases": [{"stdin": ""}], "compare": {"checker": "1 / 0"}}, "checker failed"),
    ],
)
def test_the_callers_mistake_is_a_422(server, fields, words):
    status, text = post(server, {"solution": ADD, "cases": TEST, **fields}, "/judge")
    assert status == 422 and words in text


def test_a_reward_can_use_a_server(open_server):
    assert compute_score("mbpp", f"```python\n{ADD}\n```", TEST, url=open_server.url) == 1
