"""stepbox run --script"""

import argparse
import contextlib
import os
import stat
import sys
import threading
from typing import BinaryIO

from stepbox import Result, Session
from stepbox._cli.sources import read_source_bytes
from stepbox._cli.terminal import Exit
from stepbox._engine.messages import Script
from stepbox._host.runner import ProgramRunner

_PIECE = 64 << 10
# A copy has a size and can seek, as the file does. A larger one is passed on as a pipe.
_LARGEST_COPIED_FILE = 64 << 20


def add_script_argument(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"{parser.usage}\n       %(prog)s [options] --script FILE [ARG]..."
    parser.add_argument(
        "--script",
        nargs=argparse.REMAINDER,
        help="FILE ARGS...: run one program as `python FILE ARGS...` does, with this command's "
        "standard input and with its exit code. Other options go before it",
    )


class ScriptCommand:
    def __init__(self, words: list[str]) -> None:
        if not words:
            raise ValueError("--script needs a FILE")
        path, *args = words
        self._source = read_source_bytes(path)
        self._script = Script("main.py" if path == "-" else os.path.basename(path), args)

    def run(self, session: Session) -> Result:
        with standard_input() as stdin:
            return ProgramRunner(session).run(self._source, script=self._script, stdin=stdin)


def script_exit_code(result: Result) -> int:
    """A signal is reported as a shell reports it."""
    if result.exit_code is None:
        return Exit.STOPPED
    return result.exit_code if result.exit_code >= 0 else 128 - result.exit_code


def standard_input() -> contextlib.AbstractContextManager[bytes | BinaryIO | None]:
    """The script never gets our own descriptor, which may be open for writing too."""
    if sys.stdin is None or _is_in_background():
        return contextlib.nullcontext()
    facts = os.fstat(0)
    if stat.S_ISREG(facts.st_mode) and facts.st_size <= _LARGEST_COPIED_FILE:
        return contextlib.nullcontext(sys.stdin.buffer.read())
    reading, writing = os.pipe()
    threading.Thread(target=_relay, args=[writing], daemon=True).start()
    return open(reading, "rb", buffering=0)


def _is_in_background() -> bool:
    """Reading the terminal would then suspend the command."""
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:
        return False


def _relay(pipe: int) -> None:
    """Copies piece by piece, so that a script may answer as it reads, or end without reading."""
    with contextlib.suppress(OSError), open(pipe, "wb") as target:
        while piece := os.read(0, _PIECE):
            target.write(piece)
            target.flush()
