"""Small cases through the judge, against a process each and against a bare loop of forks."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.engines import Field
from bench.timing import Row, Target, compare, timed

_SOLUTION = "a, b = map(int, input().split())\nprint(a + b)"
_CASES = [{"stdin": f"{n} {n}\n", "stdout": f"{2 * n}\n"} for n in range(50)]


def _with_processes() -> int:
    command = [sys.executable, "-c", _SOLUTION]
    return sum(
        subprocess.check_output(command, input=case["stdin"], text=True) == case["stdout"]
        for case in _CASES
    )


def _isolation(field: Field) -> Iterator[Row]:
    solution = "def add(a, b): return a + b"
    for calls in (1, 1000):
        cases = [{"test": f"for n in range({calls}): assert add(n, 1) == n + 1"}]

        def passes(isolated: bool, cases: list[dict[str, str]] = cases) -> bool:
            return field.pool.judge(solution, cases, isolated=isolated).passed

        actions = {"stepbox": partial(passes, True), "CPython": partial(passes, False)}
        samples = compare({name: timed(each, True) for name, each in actions.items()}, 5)
        yield Row(f"An isolated test, calls: {calls:,} (CPython: isolated=False)", samples, [])


def judging(field: Field) -> Iterator[Row]:
    def with_stepbox() -> int:
        cases = field.pool.judge(_SOLUTION, _CASES).cases
        return sum(case.verdict == "accepted" for case in cases)

    command = [sys.executable, str(Path(__file__).with_name("bare_judge.py"))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as bare:

        def with_forks() -> int:
            print(json.dumps([_SOLUTION, _CASES]), file=bare.stdin, flush=True)
            return int(bare.stdout.readline())

        actions = {"stepbox": with_stepbox, "processes": _with_processes, "forks": with_forks}
        samples = compare({name: timed(each, len(_CASES)) for name, each in actions.items()}, 3)
    for peer, meaning, factor in (
        ("processes", "a process each", 0.1),
        ("forks", "an unconfined loop of forks", 1.2),
    ):
        name = f"Judging {len(_CASES)} small cases (CPython: {meaning})"
        figures = {"stepbox": samples["stepbox"], "CPython": samples[peer]}
        yield Row(name, figures, [Target(factor, "CPython")])
    yield from _isolation(field)
