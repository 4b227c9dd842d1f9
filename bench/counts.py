"""Counts of work, which a busy machine hardly changes. `python -m bench.counts WORK` is traced."""

from __future__ import annotations

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import stepbox
from bench.engines import Field, value_of
from bench.timing import Row

REPEATS = 100
MARK = "bench-mark"
# How often these are made depends on how long a process has to wait.
WAITING = "poll,ppoll,epoll_wait,epoll_pwait,sched_yield,futex,clock_nanosleep,restart_syscall"

# Is called in the host, once for each repeat of the work.
Mark = Callable[[], object]


def _steps(pool: stepbox.Pool, mark: Mark, rollback: bool) -> None:
    with pool.session(variables={"x": 41}, rollback=rollback) as session:
        for _ in range(REPEATS):
            mark()
            value_of(session.run("x + 1"))


def _tool_calls(pool: stepbox.Pool, mark: Mark) -> None:
    with pool.session(tools={"mark": lambda: bool(mark())}) as session:
        value_of(session.run(f"for _ in range({REPEATS}): mark()"))


def _cases(pool: stepbox.Pool, mark: Mark) -> None:
    def checker(given: str, expected: str, output: str) -> bool:
        mark()
        return output == expected

    cases = [{"stdin": "1\n", "stdout": "1\n"}] * REPEATS
    if not pool.judge("print(input())", cases, compare=checker).passed:
        raise ValueError("the solution was not accepted")


WORK: dict[str, Callable[[stepbox.Pool, Mark], None]] = {
    "A small step, `rollback=False`": partial(_steps, rollback=False),
    "A small step, rollback on": partial(_steps, rollback=True),
    "A tool call": _tool_calls,
    "A judged case": _cases,
}


def _bytecodes(pool: stepbox.Pool, name: str) -> list[int]:
    """How many the host's thread has run by each mark."""
    count, marks = 0, []

    def trace(frame: Any, event: str, argument: object) -> Any:
        nonlocal count
        frame.f_trace_opcodes = True
        count += event == "opcode"
        return trace

    sys.settrace(trace)
    try:
        WORK[name](pool, lambda: marks.append(count))
    finally:
        sys.settrace(None)
    return marks


def _system_calls(name: str) -> list[int]:
    """How many the host and its processes have made by each mark, but for those that only wait."""
    with tempfile.NamedTemporaryFile("r") as log:
        tracer = ["strace", "-f", "-qq", "-o", log.name, "-e", "signal=none", "-e", f"!{WAITING}"]
        # A workspace is measured again whenever its file system has changed, as the log's does.
        quiet = os.environ | {"TMPDIR": "/dev/shm"}
        subprocess.run([*tracer, sys.executable, "-m", "bench.counts", name], check=True, env=quiet)
        calls = [line for line in log if re.search(r"\) += (?!\?|-1 EAGAIN)", line) or MARK in line]
    marks = [at for at, line in enumerate(calls) if MARK in line]
    return [at - earlier_marks for earlier_marks, at in enumerate(marks)]


def _row(name: str, marks: list[int]) -> Row:
    """The lowest decile, since the supervisor's timers add calls to some repeats."""
    each = [end - start for start, end in pairwise(marks)]
    return Row(name, {"stepbox": [statistics.quantiles(each, n=10)[0]]}, unit="")


def counts(field: Field) -> Iterator[Row]:
    for name in WORK:
        yield _row(f"{name}: the host's bytecodes", _bytecodes(field.pool, name))
        if shutil.which("strace"):
            yield _row(f"{name}: system calls", _system_calls(name))
        else:
            print("  left out: the count of system calls needs strace", file=sys.stderr)


if __name__ == "__main__":
    with stepbox.Pool() as pool:
        WORK[sys.argv[1]](pool, lambda: os.access(MARK, os.F_OK))
