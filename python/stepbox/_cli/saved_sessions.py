"""--load and --save, for the commands that have one session."""

import argparse
import contextlib
import os
from collections.abc import Iterator

from stepbox import Session, StepError
from stepbox._cli.options import single_session_options
from stepbox._cli.terminal import Screen


def add_saving_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--load", metavar="FILE", help="go on from this saved session")
    parser.add_argument("--save", metavar="FILE", help="save the session there at the end")


@contextlib.contextmanager
def command_session(arguments: argparse.Namespace, screen: Screen) -> Iterator[Session]:
    """The session is saved unless the block raises."""
    options = {**single_session_options(arguments), "on_output": screen.listener}
    if (target := arguments.save) is not None:
        _require_writable(target)
    with (
        Session(**options) if arguments.load is None else _load(arguments.load, options) as session
    ):
        yield session
        if target is not None:
            _save(session, target, screen)


def _require_writable(path: str) -> None:
    """A bad path is refused now, rather than when the work is done."""
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path) or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise ValueError(f"--save {path}: no file can be written there")


def _load(path: str, options: dict[str, object]) -> Session:
    try:
        return Session.load(path, **options)
    except OSError as fault:
        raise ValueError(f"--load {path}: {fault.strerror}") from None


def _save(session: Session, path: str, screen: Screen) -> None:
    try:
        report = session.save(path)
    except StepError as failure:
        raise OSError(f"--save {path}: {failure.error.message}") from None
    for name, reason in (*report.lost.items(), *report.lost_files.items()):
        screen.remark(f"stepbox: {name} was not saved: {reason}")
    for warning in report.warnings:
        screen.remark(f"stepbox: {warning}")
