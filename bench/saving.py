"""What saving and loading a session cost."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import stepbox
from bench.engines import ENVIRONMENT, Field
from bench.server import peer
from bench.timing import Row, Target, Trial, compare, timed

SMALL = """
import dataclasses, math
@dataclasses.dataclass
class Point:
    x: float
    y: float
def length(point): return math.hypot(point.x, point.y)
points = [Point(n, n) for n in range(100)]
open("notes.txt", "w").write("text")
"""
LARGE = "import numpy\narrays = [numpy.full(12_500_000, n + 1.0) for n in range(10)]"


def _round_trip(
    session: stepbox.Session,
    path: Path,
    check: str,
    load: Callable[[Path], stepbox.Session] = lambda path: stepbox.Session.load(path),
) -> Trial:
    def trial() -> float:
        path.unlink(missing_ok=True)
        start = time.perf_counter()
        session.save(path)
        with load(path) as loaded:
            elapsed = time.perf_counter() - start
            if loaded.run(check).value is not True:
                raise ValueError("the loaded session differs")
        return elapsed

    return trial


def _plain_pickle(value: object, path: Path) -> Trial:
    def trial() -> float:
        path.unlink(missing_ok=True)
        start = time.perf_counter()
        with path.open("wb") as file:
            pickle.dump(value, file, 5)
            file.flush()
            os.fsync(file.fileno())
        with path.open("rb") as file:
            copy = pickle.load(file)
        elapsed = time.perf_counter() - start
        del copy
        return elapsed

    return trial


def saving(field: Field) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, stepbox.Session() as session:
        session.run(SMALL).raise_for_error()
        python = timed(lambda: subprocess.call([sys.executable, "-c", "pass"], env=ENVIRONMENT), 0)
        ours = _round_trip(session, Path(folder, "saved"), "length(points[0]) == 0")
        samples = compare({"stepbox": ours, "CPython": python}, 2)
    yield Row("Save and load a small session", samples, [Target(2, "CPython")])


def saving_arrays(field: Field) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, stepbox.Session() as session:
        path, plain = Path(folder, "saved"), {}
        session.run(LARGE).raise_for_error()
        exec(LARGE, plain)
        ours = _round_trip(session, path, "bool(arrays[9][-1] == 10)")
        samples = compare({"stepbox": ours, "CPython": _plain_pickle(plain["arrays"], path)}, 1)
        yield Row(
            "Save and load 1 GB of arrays (CPython: a synced pickle)",
            samples,
            [Target(1.2, "CPython")],
        )
        tracemalloc.start()
        ours()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield Row("The host's peak allocation meanwhile", {"stepbox": [peak]}, [Target(20e6)], "B")


def saving_remotely(field: Field) -> Iterator[Row]:
    from websockets.sync.client import connect

    from server import Server

    with (
        tempfile.TemporaryDirectory() as folder,
        Server() as server,
        stepbox.connect(server.url) as pool,
        pool.session() as session,
        peer() as port,
        connect(f"ws://127.0.0.1:{port}/", compression=None, proxy=None) as bare,
    ):
        path, plain, megabyte = Path(folder, "saved"), {}, bytes(10**6)
        session.run(LARGE).raise_for_error()
        exec(LARGE, plain)
        pickling = _plain_pickle(plain["arrays"], path)
        echo = timed(
            lambda: sum(len(bare.send(megabyte) or bare.recv()) for _ in range(1000)), 10**9
        )
        ours = _round_trip(session, path, "bool(arrays[9][-1] == 10)", pool.load)
        samples = compare({"stepbox": ours, "CPython": lambda: pickling() + echo()}, 1)
    name = "The same with a server (CPython: that pickle, and 1 GB each way on a bare WebSocket)"
    yield Row(name, samples, [Target(1.2, "CPython")])
