"""CPU-bound code, and what counting and copy-on-write add to it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import stepbox
from bench.engines import Field, Run, cpython, stepbox_engine
from bench.timing import Row, Target, Trial, compare, timed

WORK = {
    "calls": "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(26)",
    "loops": (
        "def work():\n    total = 0\n    for i in range(400_000):\n"
        "        total = (total * 31 + i) % 1_000_003\n    return total\nwork()"
    ),
    "strings and dicts": (
        "def work():\n    counts = {}\n    for i in range(100_000):\n"
        "        word = ('w' + str(i % 5000)).upper()\n"
        "        counts[word] = counts.get(word, 0) + 1\n"
        "    return len(' '.join(sorted(counts)))\nwork()"
    ),
}
SHORT_NUMPY = (
    "import numpy as np\ndef work():\n    a = np.random.default_rng(1).random((700, 700))\n"
    "    return int(np.sort((a @ a).ravel())[-1])\nwork()"
)
# Seconds. OpenBLAS's threads spin for 0.1 after their work, and would slow the next contender.
SPINNING = 0.3
IN_A_ROW = 10

# Seconds that a model takes, at the least, to write its next step.
THINKING = 1.0

# 400 MB each: (what makes it, a step that reads it, a step that rewrites it).
EARLIER_DATA = {
    "an array": (
        "import numpy as np\ndata = np.ones(50_000_000)\nNone",
        "bool(data.sum())",
        "data += 1\nTrue",
    ),
    "a list of floats": (
        "data = [i + 0.5 for i in range(10_000_000)]\nNone",
        "bool(sum(data))",
        "for i, x in enumerate(data): data[i] = x + 1\nTrue",
    ),
}


def _race(runs: dict[str, Run], code: str, seconds: float, pause: float) -> dict[str, list[float]]:
    expected = runs["CPython"](code)
    trials = {name: timed(partial(run, code), expected, pause=pause) for name, run in runs.items()}
    # A turn for each trial, since these ratios are near 1 and the machine's speed drifts by more.
    return compare(trials, seconds, turns=1000)


def cpu(field: Field) -> Iterator[Row]:
    for name, code in WORK.items():
        with field.sessions() as runs:
            yield Row(f"CPU-bound: {name}", _race(runs, code, 10, 0.005), [Target(1.05, "CPython")])


def short_numpy(field: Field) -> Iterator[Row]:
    def in_a_row(step: Trial) -> float:
        time.sleep(SPINNING)
        step()
        return sum(step() for _ in range(IN_A_ROW)) / IN_A_ROW

    with stepbox_engine(field.pool)({}) as ours, cpython({}) as plain:
        expected = plain(SHORT_NUMPY)
        trials: dict[str, Trial] = {
            name: partial(in_a_row, timed(partial(run, SHORT_NUMPY), expected, pause=0.005))
            for name, run in (("stepbox", ours), ("CPython", plain))
        }
        yield Row("Short numpy steps, 5 ms apart", compare(trials, 10), [Target(1.15, "CPython")])
        samples = _race({"stepbox": ours, "CPython": plain}, SHORT_NUMPY, 8, SPINNING)
        yield Row("The same, after a pause", samples, [Target(1.15, "CPython")])


def counting(field: Field) -> Iterator[Row]:
    limits = stepbox.Limits(operations=10_000_000, while_iterations=1_000_000)
    for name in ("calls", "loops"):
        with stepbox_engine(field.pool, limits=limits)({}) as ours, cpython({}) as plain:
            samples = _race({"stepbox": ours, "CPython": plain}, WORK[name], 10, 0.005)
        yield Row(f"With counting on: {name}", samples, [Target(1.3, "CPython")])


def copy_on_write(field: Field) -> Iterator[Row]:
    for name, (make, read, rewrite) in EARLIER_DATA.items():
        with stepbox_engine(field.pool)({}) as ours, cpython({}) as plain:
            runs = {"stepbox": ours, "CPython": plain}
            for run in runs.values():
                run(make)
            yield Row(
                f"Reading 400 MB from earlier steps: {name}",
                _race(runs, read, 6, THINKING),
                [Target(1.5, "CPython")],
            )
            yield Row(
                f"Rewriting 400 MB from earlier steps: {name}",
                _race(runs, rewrite, 8, THINKING),
                [Target(1.5, "CPython")] if name == "an array" else [],
            )


def native_pools(field: Field) -> Iterator[Row]:
    limits = stepbox.Limits(threads=None)
    with stepbox_engine(field.pool, limits=limits)({}) as ours, cpython({}) as plain:
        runs = {"stepbox": ours, "CPython": plain}
        for run in runs.values():
            run("import numpy as np\na = np.ones((2000, 2000))\nNone")
        samples = _race(runs, "int((a @ a)[0, 0])", 10, THINKING)
    yield Row("Matrix product on all cores", samples, [Target(1.1, "CPython")])
