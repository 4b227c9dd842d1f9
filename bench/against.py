"""Two installations of stepbox under the same benchmark, in turns."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict

from bench import report
from bench.timing import Row

# Each turn is a new process, since two processes of the same code can differ by a tenth.
ROUNDS = 4
HEADER = "| Work | Now | Then | Ratio | Lowest and highest round |\n|---|---|---|---|---|"


def as_json(row: Row) -> str:
    return json.dumps(asdict(row) | {"targets": []})


def _turn(python: str, group: str, scale: float) -> dict[str, Row]:
    command = [python, "-m", "bench", group, "--as-turn", f"--scale={scale / ROUNDS}"]
    # The other one may lack what a group measures.
    is_ours = python == sys.executable
    errors = None if is_ours else subprocess.PIPE
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, text=True, check=is_ours)
    if done.returncode != 0:
        print(f"  left out, then: {done.stderr.strip()[-150:]!r}", file=sys.stderr)
    rows = [Row(**json.loads(line)) for line in done.stdout.splitlines()]
    return {row.name: row for row in rows}


def lines(group: str, other_python: str, scale: float) -> Iterator[str]:
    ours: list[dict[str, Row]] = []
    theirs: list[dict[str, Row]] = []
    order = [(sys.executable, ours), (other_python, theirs)]
    for _ in range(ROUNDS):
        for python, turns in order:
            turns.append(_turn(python, group, scale))
        order.reverse()
    for name, row in ours[0].items():
        now = [turn[name].median("stepbox") for turn in ours]
        then = [turn[name].median("stepbox") for turn in theirs if name in turn]
        cells = [report.amount(statistics.median(now), row.unit), "", "", ""]
        if len(then) == ROUNDS:
            cells[1] = report.amount(statistics.median(then), row.unit)
        if len(then) == ROUNDS and min(then) > 0:
            ratios = [new / old for new, old in zip(now, then, strict=True)]
            cells[2:] = f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f}, {max(ratios):.2f}"
        yield f"| {' | '.join([name, *cells])} |"
