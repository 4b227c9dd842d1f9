"""The three kinds of case, their verdicts and their limits."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import cases
import skips
import stepbox
from stepbox import Limits, Policy
from stepbox.integrations.datasets import cases_of

ADD = """
def add(a, b):
    return a + b
class Solution:
    def add(self, a, b):
        return a + b
if __name__ == "__main__":
    print(add(*map(int, input().split())))
"""
EACH_KIND = [
    {"stdin": "2 3\n", "stdout": "5\n"},
    {"call": "add", "args": [2, 3], "returns": 5},
    {"call": "Solution.add", "args": [2], "kwargs": {"b": 3}, "returns": 5},
    {"test": "assert add(2, 3) == 5"},
]


def test_a_right_solution_passes_and_a_wrong_one_is_told_why():
    right = stepbox.judge(ADD, EACH_KIND)
    assert (right.passed, right.score, str(right)) == (True, 1, "4 of 4 accepted")
    wrong = stepbox.judge(ADD.replace("a + b", "a * b", 1), EACH_KIND)
    assert (bool(wrong), wrong.score) == (False, 0.25)
    assert [case.message.splitlines()[-1] for case in wrong.cases if case.message] == [
        "line 1: expected '5', got '6'",
        "expected 5, got 6",
        "AssertionError",
    ]
    assert "assert add(2, 3) == 5" in wrong.cases[3].message
    assert json.loads(json.dumps(wrong.to_dict()))["cases"][0]["stdout"] == "6\n"
    assert pickle.loads(pickle.dumps(wrong)) == wrong


@pytest.mark.parametrize("isolated", [True, False])
@pytest.mark.parametrize(
    ("body", "limits", "verdict"),
    [
        ("return a - b", {}, "wrong_answer"),
        ("return 1 / 0", {}, "runtime_error"),
        ("import os; os.abort()", {}, "runtime_error"),
        ("return (", {}, "syntax_error"),
        ("return eval('(')", {}, "runtime_error"),
        ("return sum(range(10**13))", {"timeout": 0.1}, "time_limit"),
        ("while True: pass", {"operations": 1000}, "time_limit"),
        ("return [b'x' * 10**6 * n for n in [1] * 999]", {"memory": "64MiB"}, "memory_limit"),
        ("while True: print('x' * 999)", {"output": 10**5}, "output_limit"),
    ],
)
def test_each_failure_has_one_verdict_in_every_kind_of_case(
    verdicts, body, limits, verdict, isolated
):
    solution = ADD.replace("return a + b", body)
    kinds = EACH_KIND if isolated else EACH_KIND[-1:]
    found = verdicts(solution, *kinds, limits=Limits(**limits), isolated=isolated)
    assert found == [verdict] * len(kinds)


def test_after_a_failure_the_rest_run_unless_asked_to_stop(verdicts):
    solution = "n = int(input())\nwhile n == 2: pass\nprint(n)"
    each = [{"stdin": str(n), "stdout": str(n)} for n in (1, 2, 3)]
    limits = Limits(timeout=0.1)
    assert verdicts(solution, *each, limits=limits) == ["accepted", "time_limit", "accepted"]
    assert verdicts(solution, *each, limits=limits, stop_early=True)[1:] == [
        "time_limit",
        "skipped",
    ]


def test_each_case_starts_with_clean_memory_and_files(verdicts):
    solution = """
import os, sys
seen = []
def visit():
    seen.append(1)
    sys.visits = getattr(sys, "visits", 0) + 1
    with open("data.txt", "a") as file:
        file.write("x")
    os.mkdir("made")
    return len(seen), sys.visits, open("data.txt").read()
if __name__ == "__main__":
    print(*visit())
"""
    kinds = [
        {"stdout": "1 1 -x"},
        {"call": "visit", "returns": [1, 1, "-x"]},
        {"test": "assert visit() == (1, 1, '-x') and open('data.txt').read() == '-x'"},
    ]
    assert verdicts(solution, *kinds * 3, files={"data.txt": "-"}) == ["accepted"] * 9


BURN = """
import time
def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: pass
"""


def test_time_counts_for_each_case_with_the_loading_and_all_of_a_tests_calls(verdicts):
    limits = Limits(timeout=0.3)
    short = {"call": "burn", "args": [0.12], "returns": None}
    many = {"test": "for _ in range(9): burn(0.05)"}
    assert verdicts(BURN, *[short] * 3, many, limits=limits) == ["accepted"] * 3 + ["time_limit"]
    assert verdicts(BURN + "burn(0.2)", short, limits=limits) == ["time_limit"]


def test_a_timer_that_runs_fast_does_not_stop_a_solution_that_is_on_time(verdicts):
    solution = (
        BURN + "import signal\ndef f(): signal.setitimer(signal.ITIMER_PROF, 0.01); burn(0.1)"
    )
    assert verdicts(solution, {"test": "assert f() is None"}) == ["accepted"]


def test_an_endless_loop_is_not_given_the_time_for_crossing(pool):
    [case] = pool.judge(
        "def f():\n while 1: pass", [{"test": "f()"}], limits=Limits(timeout=0.1)
    ).cases
    assert case.verdict == "time_limit" and 0.1 <= case.usage.cpu_time < 5


def test_the_cost_of_crossing_is_not_the_solutions(pool):
    test = "xs = [[n] for n in range(20_000)]\nassert last(xs) is xs[-1]"
    solution = "def last(xs): return xs[-1]"
    [case] = pool.judge(solution, [{"test": test}], limits=Limits(timeout=0.05)).cases
    assert case.verdict == "accepted"


def test_the_stack_is_as_large_as_the_memory_limit(verdicts):
    if sys.version_info >= (3, 12):
        skips.not_applicable("CPython bounds the depth of calls through C by itself")
    solution = """
import functools, sys
sys.setrecursionlimit(10**7)
@functools.cache
def depth(n): return n and 1 + depth(n - 1)
if __name__ == "__main__": print(depth(int(input())))
"""
    cases = [{"stdin": "50000", "stdout": "50000"}, {"test": "assert depth(50000) == 50000"}]
    endless = {"call": "depth", "args": [-1], "returns": 0}
    found = verdicts(solution, *cases, endless, limits=Limits(memory="128MiB"))
    assert found[:2] == ["accepted"] * 2 and found[2] in ("memory_limit", "runtime_error")


def test_text_input_gets_unix_line_ends_unless_the_comparison_is_exact(verdicts):
    solution = "import sys\nprint(len(sys.stdin.buffer.read()))"
    text, data = {"stdin": "a\r\n", "stdout": "2\n"}, {"stdin": b"a\r\n", "stdout": "3\n"}
    assert verdicts(solution, text, data) == ["accepted"] * 2
    assert verdicts(solution, text | {"stdout": "3\n"}, compare="exact") == ["accepted"]


def test_a_solution_that_waits_for_ever_is_ended(verdicts):
    found = verdicts("import time\ntime.sleep(600)", {"stdout": ""}, limits=Limits(timeout=0.05))
    assert found == ["time_limit"]


STARVED = f"""
import os, subprocess, sys, stepbox
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
pool = stepbox.Pool()
burner = [sys.executable, "-IS", "-c", {BURN + "burn(0.25)"!r}]
rivals = [subprocess.Popen(burner, start_new_session=True) for _ in range(12)]
limits = stepbox.Limits(timeout=0.2, total_timeout=200)
[case] = pool.judge({BURN + "burn(0.15)"!r}, [{{"stdout": ""}}], limits=limits).cases
print(case.verdict, case.usage.wall_time)
for rival in rivals:
    rival.kill()
    rival.wait()
"""


@pytest.mark.alone
def test_a_solution_that_is_starved_of_cpu_is_not_failed_for_it():
    verdict, wall_time = subprocess.check_output([sys.executable, "-c", STARVED], text=True).split()
    assert verdict == "accepted"
    if float(wall_time) < 1.4:
        pytest.skip("the rivals did not hold it up past the backstop")


def test_a_large_input_and_an_endless_output_fit_under_a_cap_on_memory(pool):
    count = "import sys\nprint(sum(map(len, iter(lambda: sys.stdin.buffer.read(1 << 20), b''))))"
    big = {"stdin": b"1234567\n" * (8 << 20), "stdout": str(64 << 20)}
    limits = Limits(memory="48MiB")
    assert pool.judge(count, [big], limits=limits)
    [case] = pool.judge("while True: print('x' * 999)", [{"stdout": "x"}], limits=limits).cases
    assert (case.verdict, len(case.stdout)) == ("output_limit", 2000)


def test_output_is_compared_whole(verdicts):
    expected = "".join(f"{n}\n" for n in range(100_000))
    solution = "k = int(input())\nfor n in range(100_000): print(n + (n == k))"
    each = [{"stdin": str(k), "stdout": expected} for k in (-1, 50_000)]
    assert verdicts(solution, *each) == ["accepted", "wrong_answer"]


@pytest.mark.parametrize("breach", ["sorted", "def unused():\n    import os", "if 0: 2 ** len('')"])
def test_what_a_step_is_refused_for_naming_fails_each_kind_of_case(verdicts, breach):
    policy = Policy(imports=[], deny=["sorted", "**"])
    assert verdicts(f"{breach}\n{ADD}", *EACH_KIND, policy=policy) == ["runtime_error"] * 4


def test_the_policy_binds_the_solution_and_not_its_test(verdicts):
    test = {"test": "import math\nassert math.isclose(add(2, 3), 5) and 2 ** 2"}
    policy = Policy(imports=[], deny=["**"])
    assert verdicts(ADD, *EACH_KIND, test, policy=policy) == ["accepted"] * 5
    own = {"test": "assert open('main.py').read() == 'kept'"}
    assert verdicts(ADD, own, policy=policy, files={"main.py": "kept"}) == ["accepted"]
    strict = {"policy": Policy(allow=["+", "lambda"]), "limits": Limits(disk=0, tool_calls=0)}
    assert verdicts("add = lambda a, b: a + b", test, **strict) == ["accepted"]
    assert verdicts("import math\n" + ADD, *EACH_KIND, policy=policy) == ["runtime_error"] * 4


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        ([], {}, "at least one"),
        ({"stdout": ""}, {}, "list of dicts"),
        (["1"], {}, "case 1: it must be a dict"),
        ([{"stdout": ""}, {"input": "1", "output": "1"}], {}, 'case 2: .* "input", "output"'),
        ([{"stdin": "1"}], {}, 'needs "stdout"'),
        ([{"stdout": 5}], {}, '"stdout" must be text'),
        ([{"call": "f"}], {}, 'no "returns"'),
        ([{"call": "f()", "returns": 1}], {}, "Solution.add"),
        ([{"call": "f", "args": 1, "returns": 1}], {}, '"args" must be a list'),
        ([{"call": "f", "arg": [1], "returns": 1}], {}, 'cannot have "arg"'),
        ([{"test": "f()", "stdout": ""}], {}, 'cannot have "stdout"'),
        ([{"test": "assert ("}], {}, "case 1: the test cannot run: SyntaxError"),
        ([{"test": "assert ("}], {"isolated": False}, "the test cannot run"),
        ([{"test": "import no_such_module"}], {}, "no_such_module"),
        ([{"stdout": "", "setup": 1}], {}, '"setup" must be'),
        ([{"stdout": "", "setup": "1 / 0"}], {}, "case 1: its setup failed: ZeroDivisionError"),
        ([{"test": "assert 1", "setup": "("}], {}, "case 1: its setup failed: SyntaxError"),
        ([{"stdout": ""}], {"each_test": 1}, "each_test"),
        ([{"stdout": ""}], {"compare": "token"}, "compare must be"),
        ([{"stdout": ""}], {"tolerance": -1}, "tolerance"),
        ([{"stdout": ""}], {"compare": "exact", "tolerance": 1}, "tolerance"),
        ([{"stdout": ""}], {"limits": 2}, "limits"),
        ([{"stdout": ""}], {"files": {"../x": ""}}, "relative to the workspace"),
    ],
)
def test_the_callers_mistake_raises_and_is_no_verdict(pool, given, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        pool.judge("pass", given, **options)


def test_the_reward_example_scores_its_completions():
    example = [sys.executable, Path(__file__).parents[2] / "examples" / "grpo_reward.py"]
    done = subprocess.run(example, capture_output=True, text=True, check=True)
    scores = [float(line.split(": ")[1]) for line in done.stdout.splitlines()]
    assert scores == [1, 0, 0.5, 0, 0, 0]


@pytest.mark.slow
def test_humaneval_is_accepted_in_isolation(pool):
    tasks = cases.public("humaneval") or pytest.skip("set HUMANEVAL to its .jsonl.gz file")
    failed = {}
    for task in tasks:
        solution = task["prompt"] + task["canonical_solution"]
        if not (verdict := pool.judge(solution, cases_of(task))):
            failed[task["task_id"]] = str(verdict)
    assert (len(tasks), failed) == (164, {})


@pytest.mark.slow
def test_accepted_contest_solutions_are_accepted(pool):
    tasks = cases.public("contest") or pytest.skip("set CONTEST to its .jsonl.gz file")
    rules = {"compare": "tokens", "tolerance": 1e-6}
    found = {task["id"]: pool.judge(task["solution"], task["cases"], **rules) for task in tasks}
    assert {name: str(verdict) for name, verdict in found.items() if not verdict} == {}
