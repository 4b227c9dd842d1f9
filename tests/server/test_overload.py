"""More work than jobs: each request gets its answer or a 504 in time, and quick work goes first."""

import contextlib
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from processes import PATIENCE, eventually
from server import Server, post

ENDLESS = {"code": "import time; time.sleep(600)", "language": "python", "run_timeout": 600}
QUICK = {"code": "print(42)", "language": "python"}
JUDGED = {"solution": ENDLESS["code"], "cases": [{"stdout": ""}], "limits": {"timeout": 600}}


@pytest.fixture
def send():
    """Sends a request, and gives its connection."""

    def make(server, body, path="/run_code", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=2 * PATIENCE)
        stack.enter_context(contextlib.closing(connection))
        connection.request("POST", path, json.dumps(body), headers)
        return connection

    with contextlib.ExitStack() as stack:
        yield make


def wait_for_starts(server, count):
    assert eventually(lambda: server.metric("stepbox_queue_seconds_count") >= count)


@pytest.mark.parametrize(("path", "body"), [("/run_code", ENDLESS), ("/judge", JUDGED)])
def test_slow_work_makes_way_for_quick_work(send, path, body):
    with Server("--jobs=2", "--timeout=600", "--drain=0") as server:
        slow = [send(server, body, path) for _ in range(6)]
        wait_for_starts(server, 2)
        for _ in range(3):
            assert post(server, QUICK)[1]["run_result"]["stdout"] == "42\n"
        assert server.metric("stepbox_restarts_total") >= 1
        server.process.terminate()
        assert [each.getresponse().status for each in slow] == [504] * 6
        assert "ERROR" not in server.log()


def test_a_program_that_made_way_still_gets_its_answer(send):
    with Server("--jobs=1") as server:
        code = "import time; time.sleep(2); print(open('f').read())"
        slow = send(server, {**QUICK, "code": code, "files": {"f": "eA=="}}, Prefer="wait=60")
        wait_for_starts(server, 1)
        assert post(server, QUICK)[0] == 200
        assert json.load(slow.getresponse())["run_result"]["stdout"] == "x\n"
        assert server.metric("stepbox_restarts_total") == 1


def test_a_program_that_can_act_outside_never_runs_twice(send, tmp_path):
    with Server("--jobs=1", "--write", tmp_path) as server:
        code = f"import time; open({str(tmp_path / 'runs')!r}, 'a').write('x'); time.sleep(2)"
        slow = send(server, {**QUICK, "code": code})
        wait_for_starts(server, 1)
        assert (post(server, QUICK)[0], slow.getresponse().status) == (200, 200)
    assert (tmp_path / "runs").read_text() == "x"


def test_what_cannot_end_in_time_gets_a_504_and_work_without_a_client_is_dropped(send, tmp_path):
    with Server("--jobs=1", "--timeout=600", "--write", tmp_path) as server:
        assert send(server, ENDLESS, Prefer="wait=1").getresponse().status == 504
        running, waiting = send(server, ENDLESS), send(server, ENDLESS)
        assert eventually(lambda: server.metric("stepbox_queued") == 1)
        wait_for_starts(server, 2)
        as_verl = send(server, QUICK | {"compile_timeout": 0, "run_timeout": 0.1})
        assert as_verl.getresponse().status == 504
        waiting.close(), running.close()
        assert send(server, QUICK, Prefer="wait=60").getresponse().status == 200
        assert server.metric('stepbox_refusals_total{reason="deadline"}') == 2


def test_a_given_memory_limit_is_the_stacks_limit_too(server):
    code = """import functools, sys
sys.setrecursionlimit(10**6)
depth = functools.cache(lambda n: n and 1 + depth(n - 1))
print(depth(50_000 if sys.version_info < (3, 12) else 300))
import resource; print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20)"""
    reply = post(server, {**QUICK, "code": code, "memory_limit_MB": 512})[1]
    assert (reply["run_result"]["stdout"].split()[1:], reply["message"]) == (["512"], "")


@pytest.mark.parametrize("path", ["/run_code", "/run_jupyter", "/judge", "/mcp"])
@pytest.mark.parametrize(
    ("item", "count", "encoding"),
    [("[]", 500_000, "utf-8"), ("[]", 500_000, "utf-16"), ("7" * 4000, 1020, "utf-8")],
    ids=["lists", "UTF-16", "digits"],
)
def test_a_body_of_too_many_items_is_refused_unparsed(server, path, item, count, encoding):
    body = '{"\\"":[' + ",".join([item] * count) + "]}"
    status, text = post(server, body.encode(encoding), path)
    assert status == 501 or (status in (413, 422) and "too many items" in text)


def test_commas_and_quotes_in_strings_are_no_items(server):
    stdin = '[{"\\:,' * 400_000
    reply = post(server, {**QUICK, "code": "print(len(input()))", "stdin": stdin})[1]
    assert reply["run_result"]["stdout"] == f"{len(stdin)}\n"


@pytest.mark.parametrize(
    "fields",
    [
        {"fetch_files": [0] * 300_000},
        {"fetch_files": [0] * 20_000},
        {"files": {"n" * 1_000_000: 0}},
        {"files": {"../" + "n" * 1_000_000: ""}},
    ],
    ids=["many", "some", "long", "long path"],
)
def test_an_error_reply_is_small(server, fields):
    status, text = post(server, QUICK | fields)
    assert (status, len(text) < 10_000) == (422, True)


@pytest.mark.slow
def test_silent_connections_are_closed_but_kept_alive_ones_are_not(open_server):
    def lasts(first, trickle):
        with socket.create_connection(("127.0.0.1", open_server.port), 5) as connection:
            connection.sendall(first)
            for _ in range(8):
                try:
                    connection.sendall(trickle)
                    while connection.recv(4096):
                        pass
                    return False
                except TimeoutError:
                    pass
                except ConnectionError:
                    return False
        return True

    head = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
    with ThreadPoolExecutor(4) as threads:
        firsts = b"", head, head + b"\r\n" + head, head + b"\r\n"
        outcomes = threads.map(lasts, firsts, (b"", b"a", b"a", b""))
    assert list(outcomes) == [False, False, False, True]
