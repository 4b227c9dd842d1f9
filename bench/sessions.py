"""What a session costs to start, to fork and to keep."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import stepbox
from bench.engines import ENVIRONMENT, Engine, Field, stepbox_engine, value_of
from bench.timing import Row, Target, Trial, compare, timed
from soak import census

IDLE_SESSIONS = 20


def _python(code: str) -> Trial:
    return timed(lambda: subprocess.call([sys.executable, "-c", code], env=ENVIRONMENT), 0)


def _first_result(engine: Engine, code: str = "41 + 1") -> Trial:
    """After a pause in which a pool can make its spare. Closing is not counted."""

    def trial() -> float:
        time.sleep(0.02)
        with ExitStack() as stack:
            return timed(lambda: stack.enter_context(engine({}))(code), 42)()

    return trial


def _whole_life(engine: Engine) -> Trial:
    def live() -> object:
        with engine({}) as run:
            return run("41 + 1")

    return timed(live, 42)


def sessions(field: Field) -> Iterator[Row]:
    engines = field.one_shot_engines()
    plain = {"CPython": _python("pass")}
    trials = {name: _first_result(engine) for name, engine in engines.items()}
    yield Row("New session to first result", compare(trials | plain, 3), [Target(0.1, "CPython")])
    trials = {name: _whole_life(engine) for name, engine in engines.items()}
    yield Row("The same, sustained", compare(trials | plain, 3), [Target(0.25, "CPython")])


def without_landlock(field: Field) -> Iterator[Row]:
    """The pool acts as if the kernel had none, and so guards files with a mount namespace."""
    with mock.patch.dict(os.environ, STEPBOX_TEST_LANDLOCK_ABI="0"):
        pool = stepbox.Pool()
    with pool:
        engines = {"stepbox": stepbox_engine(pool), "CPython": stepbox_engine(field.pool)}
        for name, trial in (("to first result", _first_result), ("sustained", _whole_life)):
            trials = {contender: trial(engine) for contender, engine in engines.items()}
            title = f"New session without Landlock, {name} (CPython: stepbox with it)"
            yield Row(title, compare(trials, 3), [Target(2, "CPython")])


def preloaded(field: Field) -> Iterator[Row]:
    with stepbox.Pool(preload=["pandas"]) as pool:
        ours = _first_result(stepbox_engine(pool), "import pandas\n41 + 1")
        samples = compare({"stepbox": ours, "CPython": _python("import pandas")}, 4)
    yield Row("New session with pandas preloaded", samples, [Target(0.02, "CPython")])


def cold(field: Field) -> Iterator[Row]:
    trials = {
        "stepbox": _python("import stepbox; assert stepbox.Session().run('41 + 1').value == 42"),
        "CPython": _python("pass"),
        "smolagents": _python(
            "from smolagents import LocalPythonExecutor as E; assert E([])('41 + 1').output == 42"
        ),
        "Monty": _python(
            "from pydantic_monty import Monty\n"
            "with Monty() as pool, pool.checkout() as s: assert s.feed_run('41 + 1') == 42"
        ),
    }
    yield Row("Import, first session and first result", compare(trials, 3), [Target(5, "CPython")])


def forks(field: Field) -> Iterator[Row]:
    with field.pool.session() as parent:
        parent.run("x = 41")

        def branch() -> object:
            with parent.fork() as child:
                return value_of(child.run("x + 1"))

        yield Row("`fork()`, a step and `close()`", compare({"stepbox": timed(branch, 42)}, 2))


def _processes_of(session: stepbox.Session) -> list[int]:
    worker = value_of(session.run("import os\nos.getpid()"))
    time.sleep(0.1)
    return [worker, *census.children(worker)]


def _cpu_time(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def idle(field: Field) -> Iterator[Row]:
    """A session alone shares its pages with the fewest others, so its PSS is the highest."""
    with field.pool.session() as session:
        processes = _processes_of(session)
        before = sum(map(_cpu_time, processes))
        time.sleep(3)
        used = sum(map(_cpu_time, processes)) - before
        memory = sum(map(census.proportional_memory, processes))
    yield Row("One idle session with its standby: PSS", {"stepbox": [memory]}, [Target(6e6)], "B")
    yield Row("Its CPU time in 3 s", {"stepbox": [used]}, [Target(0)])
    with ExitStack() as stack:
        many = [
            _processes_of(stack.enter_context(field.pool.session())) for _ in range(IDLE_SESSIONS)
        ]
        each = [sum(map(census.proportional_memory, processes)) for processes in many]
    yield Row(f"Each of {IDLE_SESSIONS} idle sessions: PSS", {"stepbox": each}, [Target(6e6)], "B")
