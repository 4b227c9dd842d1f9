"""What checkpoints cost, beside a fork of the same session."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

import stepbox
from bench.engines import Field, value_of
from bench.timing import Row, Target, Trial, compare
from soak import census

ARRAY_BYTES = 400_000_000
SETUP = """\
import os, pandas
frame = pandas.DataFrame({{"n": range(1000)}})
for number in range({files}):
    os.makedirs(f"{{number // 100}}", exist_ok=True)
    with open(f"{{number // 100}}/{{number}}.txt", "w") as file:
        file.write("text" * 500)
"""
EDIT = "with open('0/0.txt', 'w') as file:\n    file.write(os.urandom(8).hex())"


def _after_an_edit(
    session: stepbox.Session, call: Callable[[], object], pause: float, with_step: bool
) -> Trial:
    """`call` may give a fork, which takes the step, or a checkpoint. Freeing is not counted."""

    def trial() -> float:
        value_of(session.run(EDIT))
        time.sleep(pause)
        start = time.perf_counter()
        made = call()
        if with_step:
            value_of((made if isinstance(made, stepbox.Session) else session).run("len(frame)"))
        elapsed = time.perf_counter() - start
        if isinstance(made, stepbox.Session):
            made.close()
        return elapsed

    return trial


def checkpoints(field: Field) -> Iterator[Row]:
    for files in (1_000, 10_000):
        with field.pool.session() as session:
            value_of(session.run(SETUP.format(files=files)))
            first = session.checkpoint()
            calls = {
                "fork": session.fork,
                "checkpoint": session.checkpoint,
                "restore": lambda session=session, first=first: session.restore(first),
            }
            for way, pause, with_step in (
                ("straight after a step", 0, False),
                ("after a pause", 0.05, False),
                ("after a pause, with the next step", 0.05, True),
            ):
                trials = {n: _after_an_edit(session, c, pause, with_step) for n, c in calls.items()}
                samples = compare(trials, 3)
                yield Row(f"`fork()` with {files:,} files, {way}", {"stepbox": samples["fork"]})
                for name in ("checkpoint", "restore"):
                    both = {"stepbox": samples[name], "fork": samples["fork"]}
                    yield Row(f"`{name}()`, the same", both, [Target(2, "fork")])
    yield from _shared_array()


def _shared_array() -> Iterator[Row]:
    with stepbox.Pool(spare=0) as pool, pool.session() as session:
        worker = value_of(
            session.run(f"import numpy, os\na = numpy.ones({ARRAY_BYTES // 8})\nos.getpid()")
        )
        kept = []
        for _ in range(32):
            time.sleep(0.1)
            kept.append(session.checkpoint())
            value_of(session.run("a.sum()"))
        time.sleep(0.5)
        memory = sum(map(census.proportional_memory, [worker, *census.descendants(worker)]))
    name = "A 400 MB array and 32 checkpoints of it: PSS"
    yield Row(name, {"stepbox": [memory]}, [Target(1.5 * ARRAY_BYTES)], "B")
