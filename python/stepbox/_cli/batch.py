"""stepbox batch"""

import argparse
import gc
import sys
import time
from contextlib import closing, nullcontext

from stepbox._batch.starting import StartingPool
from stepbox._cli.options import (
    add_notebook_argument,
    add_session_arguments,
    limits_from,
    policy_from,
)
from stepbox._cli.terminal import Exit, write


def _jobs(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s IN [-o OUT] [options]"
    parser.add_argument(
        "input",
        metavar="IN",
        help='JSON Lines, plain or gzip; - is standard input. A row has "code" or "steps", and '
        'may have "id", "stdin", "files", "limits", "script" or "cases"',
    )
    parser.add_argument(
        "-o",
        "--out",
        default="-",
        metavar="OUT",
        help="the file for the results, one a line (default: standard output)",
    )
    parser.add_argument(
        "-j", "--jobs", type=_jobs, metavar="N", help="rows at a time (default: one for each CPU)"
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
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster, an actor a job")
    add_notebook_argument(parser)
    add_session_arguments(parser)
    parser.epilog = (
        "Exit codes: 0 every row ran, whatever its code did, 1 some rows were bad or lost, "
        "2 wrong usage or a file that cannot be used, 4 no sandbox or no cluster."
    )


def main(arguments: argparse.Namespace) -> int:
    began = time.monotonic()
    preload = [name for flag in arguments.preload for name in flag.replace(",", " ").split()]
    limits, policy = limits_from(arguments), policy_from(arguments)
    place = (
        StartingPool(policy, preload, arguments.jobs) if arguments.ray is None else arguments.ray
    )

    # These load while the pool starts.
    from stepbox._batch.job import Job
    from stepbox._batch.progress import ProgressBar
    from stepbox._batch.runners import Settings
    from stepbox._batch.sink import Sink
    from stepbox._batch.source import Source

    gc.freeze()  # No collection, not even that at exit, then goes through these modules.
    settings = Settings(limits, policy, preload, arguments.jobs, place, arguments.notebook)
    with (
        closing(Source(arguments.input)) as source,
        closing(Sink(arguments.out, arguments.mode or "new", source.status)) as sink,
    ):
        job = Job(source, sink, settings)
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
