"""What a step costs beyond its code."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import stepbox
from bench.engines import Field, Run, value_of
from bench.timing import Row, Target, Trial, compare, timed

SMALL = "x + 1"
CALLS = 200
IN_A_ROW = 300
TIMEOUT = 0.03


def _small_steps(runs: dict[str, Run], pause: float = 0) -> dict[str, Trial]:
    for run in runs.values():
        run("x = 41\nx")
    return {name: timed(partial(run, SMALL), 42, pause=pause) for name, run in runs.items()}


def _per_call(trial: Trial) -> Trial:
    return lambda: trial() / CALLS


def _in_a_row(trial: Trial) -> Trial:
    return lambda: sum(trial() for _ in range(IN_A_ROW)) / IN_A_ROW


def steps(field: Field) -> Iterator[Row]:
    with field.sessions(rollback=False) as runs:
        trials = _small_steps(runs)
        # So many turns that each is a step or two.
        samples = compare(trials, 1, turns=10_000)
        yield Row("Small step in turns, `rollback=False`", samples, [Target(1, "Monty")])
        samples = compare({name: _in_a_row(trial) for name, trial in trials.items()}, 2)
        yield Row("Small step back to back, `rollback=False`", samples, [Target(1, "Monty")])
    with field.sessions() as runs:
        trials = _small_steps(runs)
        trials["CPython"] = partial(runs["CPython"], "fork_exit_wait()")
        yield Row(
            "Small step back to back, rollback on", compare(trials, 2), [Target(1.3, "CPython")]
        )
    with (
        field.sessions(rollback=False) as runs,
        field.pool.session(rollback=False, notebook=True) as cells,
    ):
        runs = {"stepbox": lambda code: value_of(cells.run(code)), "CPython": runs["CPython"]}
        yield Row(
            "Small step, `notebook=True` and `rollback=False`",
            compare(_small_steps(runs), 1),
            [Target(2, "CPython")],
        )


def pauses(field: Field) -> Iterator[Row]:
    with field.sessions() as runs:
        samples = compare(_small_steps(runs, pause=0.05), 6)
    yield Row("Small step after 50 ms, rollback on", samples, [Target(0.7, "smolagents")])


def tools(field: Field) -> Iterator[Row]:
    code = f"for i in range({CALLS}):\n    y = double(n=i)\ny"
    with field.sessions({"double": lambda n: 2 * n}) as runs:
        trials = {
            name: _per_call(timed(partial(run, code), 2 * (CALLS - 1), pause=0.002))
            for name, run in runs.items()
        }
        trials |= _small_steps({"CPython": runs["CPython"]})
        yield Row("One tool call", compare(trials, 2), [Target(1.5, "CPython"), Target(1, "Monty")])


def deadlines(field: Field) -> Iterator[Row]:
    lateness, recovery = [], []
    limits = stepbox.Limits(timeout=TIMEOUT)
    with field.pool.session() as session:
        session.run("x = 41")
        next_step = timed(lambda: value_of(session.run(SMALL)), 42)
        runaway = timed(
            lambda: session.run("sum(range(10**13))", limits=limits).state, "rolled_back"
        )
        for _ in range(200):
            time.sleep(0.005)
            lateness.append(runaway() - TIMEOUT)
            recovery.append(next_step())
    yield Row("Deadline to `run` returning", {"stepbox": lateness}, [Target(0.025, at_p99=True)])
    yield Row("From there to the next result", {"stepbox": recovery}, [Target(0.005)])


def runaways(field: Field) -> Iterator[Row]:
    """The cases of tests/cases/runaway.jsonl, each in a session that holds a variable."""
    from cases import RUNAWAY

    lateness, refusals = [], []
    for case in RUNAWAY:
        with field.pool.session(limits=stepbox.Limits(timeout=2, memory="256MiB")) as session:
            session.run("earlier = 42")
            start = time.perf_counter()
            error = session.run(case["code"]).error
            elapsed = time.perf_counter() - start
            survived = session.run("earlier").value == 42
            if error is None or error.kind not in case["kinds"] or not survived:
                raise ValueError(f"{case['id']} ended wrongly: {error}")
        if error.kind == "timeout":
            lateness.append(elapsed - 2)
        if case["kinds"] == ["int_size"]:
            refusals.append(elapsed)
    yield Row("Runaway cases: past the limit", {"stepbox": lateness}, [Target(0.1, at_p99=True)])
    yield Row("Huge powers and shifts: refusal", {"stepbox": refusals}, [Target(0.01, at_p99=True)])
