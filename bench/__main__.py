"""python -m bench [GROUP...]: prints a Markdown table, row by row."""

from __future__ import annotations

import argparse
import compileall
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack

import stepbox
from bench import (
    against,
    analysis,
    batch,
    checkpoints,
    code_mode,
    computing,
    counts,
    data,
    files,
    growth,
    humaneval,
    judging,
    network,
    printing,
    processes,
    report,
    saving,
    server,
    sessions,
    shell,
    steps,
    timing,
)
from bench.engines import ENVIRONMENT, Field

GROUPS = {
    group.__name__: group
    for group in (
        analysis.analysis,
        computing.cpu,
        computing.short_numpy,
        computing.counting,
        printing.printing,
        steps.steps,
        steps.pauses,
        steps.tools,
        counts.counts,
        code_mode.code_mode,
        sessions.sessions,
        sessions.without_landlock,
        sessions.preloaded,
        sessions.cold,
        sessions.forks,
        checkpoints.checkpoints,
        saving.saving,
        saving.saving_arrays,
        saving.saving_remotely,
        processes.processes,
        shell.shell,
        network.network,
        steps.deadlines,
        steps.runaways,
        data.data,
        files.file_calls,
        files.file_rollback,
        sessions.idle,
        computing.copy_on_write,
        computing.native_pools,
        humaneval.humaneval,
        batch.batch,
        judging.judging,
        server.server,
        growth.growth,
    )
}


def measure(groups: list[str], has_peers: bool) -> Iterator[timing.Row]:
    os.environ.update(ENVIRONMENT)
    logging.getLogger("stepbox").addHandler(logging.NullHandler())  # Limits are hit on purpose.
    compileall.compile_dir(stepbox.__path__[0], quiet=1)  # As an installer does.
    with ExitStack() as stack:
        field = Field(stack, has_peers)
        for name in groups:
            yield from GROUPS[name](field)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--chart", metavar="FILE", help="draw the medians, as .svg or .png")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the time for each row")
    parser.add_argument("--against", metavar="PYTHON", help="one with another stepbox installed")
    parser.add_argument("--as-turn", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    timing.time_scale = arguments.scale
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    groups = arguments.groups or list(GROUPS)
    if arguments.against:
        print(report.machine(), "", against.HEADER, sep="\n", flush=True)
        for name in groups:
            print(*against.lines(name, arguments.against, arguments.scale), sep="\n", flush=True)
    elif arguments.as_turn:
        for row in measure(groups, has_peers=False):
            print(against.as_json(row), flush=True)
    else:
        print(report.machine(), "", report.header(), sep="\n", flush=True)
        rows = []
        for row in measure(groups, has_peers=True):
            rows.append(row)
            print(report.line(row), flush=True)
        if arguments.chart:
            report.draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
