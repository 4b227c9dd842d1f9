"""A file of programs through `stepbox batch`, against one `python` process a program."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.engines import Field
from bench.timing import Row, Target, compare, timed


def batch(field: Field) -> Iterator[Row]:
    """stepbox's time is that of the whole command, from its start to its last result on disk."""
    import cases

    programs = list((cases.humaneval() or {}).values())
    if not programs:
        print("  left out: the batch needs HUMANEVAL too", file=sys.stderr)
        return
    jobs = len(os.sched_getaffinity(0))

    def passes(program: str) -> bool:
        return subprocess.call([sys.executable, "-c", program]) == 0

    def with_processes() -> int:
        with ThreadPoolExecutor(jobs) as threads:
            return sum(threads.map(passes, programs))

    with tempfile.TemporaryDirectory() as folder:
        source, sink = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        source.write_text("".join(json.dumps({"code": code}) + "\n" for code in programs))
        arguments = ["batch", str(source), "-o", str(sink), "--overwrite", "--jobs", str(jobs)]

        def with_stepbox() -> int:
            command = [sys.executable, "-m", "stepbox", *arguments]
            subprocess.run(command, check=True, capture_output=True)
            return sum(json.loads(line)["ok"] for line in sink.read_text().splitlines())

        trials = {
            "stepbox": timed(with_stepbox, len(programs)),
            "CPython": timed(with_processes, len(programs)),
        }
        name = f"`stepbox batch` of HumanEval, {jobs} jobs (CPython: a process a program)"
        yield Row(name, compare(trials, 8), [Target(1 / 4, "CPython")])
