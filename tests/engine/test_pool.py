"""Pools, their spare workers, and Pool.map."""

import itertools
import os
import signal
import sys

import pytest

from cases import STUCK_IN_C
from processes import children_of, eventually, is_alive, parent_of, worker_of
from stepbox import Limits, Policy, Pool, SandboxError


@pytest.fixture(scope="module")
def pool():
    with Pool(preload=["fractions"], python=sys.executable) as pool:
        yield pool


def test_preloaded_modules_are_loaded_but_not_bound(pool):
    with pool.session() as session:
        code = "import sys\n'fractions' in sys.modules, 'fractions' in globals()"
        assert session.run(code).value == (True, False)


@pytest.mark.parametrize(
    ("options", "fault", "words"),
    [
        ({"preload": ["no_such_module"]}, ValueError, "no_such_module"),
        ({"python": "/no/such/python"}, SandboxError, "/no/such/python"),
        ({"spare": -1}, ValueError, "spare"),
        ({"spare": "2"}, TypeError, "spare"),
    ],
)
def test_a_pool_that_cannot_work_fails_at_construction(options, fault, words):
    with pytest.raises(fault, match=words):
        Pool(**options)


def test_a_sessions_policy_may_differ_only_in_what_the_pool_does_not_fix(pool):
    with pool.session(policy=Policy(deny=["**"])) as session:
        assert session.run("2 ** 2").error.kind == "policy"
    with pytest.raises(ValueError, match="env"):
        pool.session(policy=Policy(env={"A": "1"}))


@pytest.mark.parametrize("spare", [0, 3])
def test_spare_workers_wait_ready_and_are_replaced(spare):
    with Pool(spare=spare) as pool:
        assert pool.spare == spare
        first = pool.session()
        template = parent_of(worker_of(first))
        assert eventually(lambda: len(children_of(template)) == spare + 1)
        waiting = children_of(template)
        second = pool.session()
        assert (worker_of(second) in waiting) == (spare > 0)
        assert eventually(lambda: len(children_of(template)) == spare + 2)


def test_sessions_survive_the_templates_death_and_new_ones_can_be_made():
    with Pool() as pool:
        session = pool.session()
        template = parent_of(worker_of(session))
        os.kill(template, signal.SIGKILL)
        assert eventually(lambda: not is_alive(template))
        assert session.run(STUCK_IN_C, limits=Limits(timeout=0.05)).state == "rolled_back"
        assert session.run("os.name").value == "posix"
        assert [pool.session().run("1").value for _ in range(3)] == [1, 1, 1]


def test_only_a_template_that_serves_isolated_tests_imports_what_they_need():
    def judge(**options):
        cases = [{"test": "assert one() == 1"}, {"test": "assert one() == 2"}]
        verdict = pool.judge("def one(): return 1", cases, **options)
        assert [case.verdict for case in verdict.cases] == ["accepted", "wrong_answer"]

    def has_imported():
        with pool.session() as session:
            return session.run("import sys; 'stepbox._guest.judging.isolated' in sys.modules").value

    with Pool(spare=0) as pool:
        for _ in range(2):  # The second time, on a template that has replaced the first.
            judge(isolated=False)
            assert has_imported() is False
            judge()
            assert has_imported() is True
            judge()
            with pool.session() as session:
                template = parent_of(worker_of(session))
            os.kill(template, signal.SIGKILL)
            assert eventually(lambda pid=template: not is_alive(pid))


def test_closing_a_pool_ends_its_sessions():
    with Pool() as pool:
        session = pool.session()
        worker = worker_of(session)
    assert eventually(lambda: not is_alive(worker) and not session.workspace.exists())
    for use in (pool.session, lambda: session.run("1"), lambda: list(pool.map(["1"]))):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_map_gives_results_in_order_each_from_a_new_session(pool):
    code = "import time\ntime.sleep({0} / 100)\nseen.append({0})\nsize(seen), {0}"
    programs = [code.format(n) for n in range(8, 0, -1)]
    results = pool.map(programs, jobs=4, variables={"seen": []}, tools={"size": len})
    assert [result.value for result in results] == [(1, n) for n in range(8, 0, -1)]


def test_map_runs_its_jobs_at_once(pool, tmp_path):
    meet = "import os\nos.mkdir('{}')\nwhile len(os.listdir()) < 3: pass"
    results = pool.map(map(meet.format, range(3)), jobs=3, workspace=tmp_path)
    assert [result.ok for result in results] == [True] * 3


def test_in_map_a_bad_program_costs_only_itself(pool):
    programs = ["1", STUCK_IN_C, "import os; os._exit(1)", "(", None, "#" * (5 << 20), "2"]
    results = pool.map(programs, limits=Limits(cpu_time=0.2))
    outcomes = [result.value or result.error.kind for result in results]
    assert outcomes == [1, "timeout", "crash", "syntax", "policy", "policy", 2]


def test_map_reads_only_a_little_ahead(pool):
    numbers = itertools.count()
    results = pool.map(map(str, numbers), jobs=2)
    assert [result.value for result in itertools.islice(results, 5)] == [0, 1, 2, 3, 4]
    results.close()
    assert next(numbers) < 50


def test_leaving_map_ends_the_programs_that_are_running(pool):
    workers = []
    stuck = f"import os\nnote(os.getpid())\n{STUCK_IN_C}"
    wait = "while not count(): pass"
    tools = {"note": workers.append, "count": lambda: len(workers)}
    results = pool.map(
        [wait, stuck], jobs=2, tools=tools, limits=Limits(tool_calls=None, timeout=None)
    )
    assert next(results).ok
    results.close()
    assert eventually(lambda: not is_alive(workers[0]))


def test_map_gives_the_earlier_results_before_a_fault_in_reading_programs(pool):
    def programs():
        yield "import time\ntime.sleep(0.05)\n1"
        raise OSError("unreadable")

    results = pool.map(programs())
    assert next(results).value == 1
    with pytest.raises(OSError, match="unreadable"):
        next(results)


@pytest.mark.parametrize(
    ("programs", "options", "fault"),
    [
        ("1 + 1", {}, TypeError),
        (5, {}, TypeError),
        ([], {"jobs": 0}, ValueError),
        (["1"], {"limits": 5}, TypeError),
        (["1"], {"timeout": 5}, TypeError),
    ],
)
def test_map_raises_for_the_callers_mistakes(pool, programs, options, fault):
    with pytest.raises(fault):
        list(pool.map(programs, **options))


def test_sessions_share_no_random_state_that_a_preloaded_module_drew(tmp_path):
    (tmp_path / "dice.py").write_text(
        "import random, numpy.random as npr\n"
        "drawn = [random.Random(), npr.default_rng(), npr.RandomState(), npr]\n"
        "seeded = [random.Random(1), npr.default_rng(2**100), npr.RandomState(1)]\n"
        "seeded.append(random.Random()), seeded[-1].seed(1)\n"
    )
    code = "import dice\n[each.random() for each in dice.drawn + dice.seeded]"
    with Pool(policy=Policy(env={"PYTHONPATH": str(tmp_path)}), preload=["dice"]) as pool:
        rows = [result.value for result in pool.map([code] * 3, jobs=1)]
    assert [len(set(column)) for column in zip(*rows, strict=True)] == [3] * 4 + [1] * 4
