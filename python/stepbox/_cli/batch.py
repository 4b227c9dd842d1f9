"""stepbox batch"""

from __future__ import annotations

import argparse
import gc
import sys
import time
from contextlib import ExitStack, closing, nullcontext
from typing import TYPE_CHECKING

from stepbox._batch.starting import StartingPool
from stepbox._cli.options import (
    add_notebook_argument,
    add_session_arguments,
    limits_from,
    policy_from,
)
from stepbox._cli.terminal import Exit, write

if TYPE_CHECKING:
    from stepbox._batch.job import Job
    from stepbox._batch.runners import Settings
    from stepbox._batch.sink import Sink


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _sizes(text: str) -> list[int]:
    return [_count(each.strip()) for each in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s IN [--problems FILE] [-o OUT] [options]"
    parser.add_argument(
        "input",
        nargs="?",
        metavar="IN",
        help="JSON Lines (plain or gzip) or Parquet; - is standard input. A row has "
        '"code" or "steps", and may have "id", "stdin", "files", "limits", "script" or "cases"',
    )
    parser.add_argument(
        "-o",
        "--out",
        default="-",
        metavar="OUT",
        help="the file for the results, one a line (default: standard output)",
    )
    parser.add_argument(
        "-j", "--jobs", type=_count, metavar="N", help="rows at a time (default: one for each CPU)"
    )
    modes = parser.add_mutually_exclusive_group()
    for mode, meaning in (
        ("resume", "keep the results in OUT, and run the other rows"),
        ("overwrite", "replace OUT if it exists"),
    ):
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=meaning)
    parser.add_argument(
        "--preload", action="append", default=[], metavar="LIST", help="modules to import only once"
    )
    parser.add_argument(
        "--problems",
        metavar="FILE",
        help='judge by this data set. A row of IN then has "task_id", and "completion", '
        '"solution" or "code"',
    )
    parser.add_argument(
        "--references", action="store_true", help="instead of IN, judge each problem's own solution"
    )
    parser.add_argument(
        "--pass-at", type=_sizes, metavar="LIST", help="add pass@k to the summary, as in 1,10"
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster, an actor a job")
    add_notebook_argument(parser)
    add_session_arguments(parser)
    parser.epilog = (
        "Exit codes: 0 every row ran, whatever its code did, 1 some rows were bad or lost, "
        "2 wrong usage or a file that cannot be used, 4 no sandbox or no cluster."
    )


def _check_inputs(arguments: argparse.Namespace) -> None:
    if arguments.references and (arguments.problems is None or arguments.input is not None):
        raise ValueError("--references goes with --problems FILE, and without IN")
    if arguments.input is None and not arguments.references:
        raise ValueError("IN is required, unless --problems and --references are given")
    if arguments.input == arguments.problems == "-":
        raise ValueError("only one of IN and --problems can be standard input")


def _open_job(
    arguments: argparse.Namespace, settings: Settings, stack: ExitStack
) -> tuple[Job, Sink]:
    from stepbox._batch.job import Job
    from stepbox._batch.pass_at import PassAt
    from stepbox._batch.rows import parse
    from stepbox._batch.sink import Sink
    from stepbox._batch.source import Source

    inputs, tasks = [], None
    if arguments.problems is None:
        source, parse_row = Source(arguments.input), parse
    else:
        from stepbox._batch.problems import LONGEST_PROBLEM, Problems, Samples, parse_reference

        if arguments.references:
            source, parse_row = Source(arguments.problems, LONGEST_PROBLEM), parse_reference
        else:
            problems = stack.enter_context(closing(Problems(arguments.problems)))
            source, parse_row = Samples(arguments.input, problems), problems.parse_sample
            inputs, tasks = [problems.status], problems.count
    stack.callback(source.close)
    sink = Sink(arguments.out, arguments.mode or "new", [source.status, *inputs])
    stack.callback(sink.close)
    pass_at = arguments.pass_at and PassAt(arguments.pass_at, tasks)
    return Job(source, sink, settings, parse_row, pass_at), sink


def main(arguments: argparse.Namespace) -> int:
    _check_inputs(arguments)
    began = time.monotonic()
    preload = [name for flag in arguments.preload for name in flag.replace(",", " ").split()]
    limits, policy = limits_from(arguments), policy_from(arguments)
    place = (
        StartingPool(policy, preload, arguments.jobs) if arguments.ray is None else arguments.ray
    )

    # These load while the pool starts.
    from stepbox._batch.progress import ProgressBar
    from stepbox._batch.runners import Settings

    settings = Settings(limits, policy, preload, arguments.jobs, place, arguments.notebook)
    with ExitStack() as stack:
        job, sink = _open_job(arguments, settings, stack)
        gc.freeze()  # No collection, not even that at exit, then goes through these modules.
        if arguments.mode == "resume":
            job.resume()
        else:
            job.count()
        shows_bar = sys.stderr.isatty() and not sink.is_terminal
        is_complete = False
        try:
            with ProgressBar(sys.stderr, job.tally) if shows_bar else nullcontext():
                job.run()
            is_complete = True
        finally:
            if is_complete or job.tally.done:
                write(sys.stderr, job.tally.summary(time.monotonic() - began) + "\n")
            if not is_complete and job.tally.done and sink.is_file:
                write(sys.stderr, "The results so far are saved. --resume runs the rest.\n")
    return Exit.OK if job.tally.all_ran else Exit.CODE_FAILED
