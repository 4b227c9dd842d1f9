"""The steps on a command line, with files read as `python` reads them."""

import argparse
from collections.abc import Sequence
from importlib.util import decode_source
from typing import Any, NamedTuple

# The engine's limit. Reading stops there, so that an endless input is refused too.
_MAX_SIZE = 4 << 20


class SourceFile(NamedTuple):
    """A file that was named on the command line, as against code that was given there."""

    path: str

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path

    def read(self) -> str:
        return decode_source(read_source_bytes(self.path))


class _Files(argparse.Action):
    """Takes the files up to the next flag and parses on, so that all steps keep their order."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        words = list(values or ())
        while words and (words[0] == "-" or not words[0].startswith("-")):
            namespace.steps.append(SourceFile(words.pop(0)))
        if words[:1] == ["--"]:
            namespace.steps += map(SourceFile, words[1:])
        elif words == values and words:
            parser.error(f"unrecognized arguments: {words[0]}")
        elif words:
            parser.parse_args(words, namespace)


def add_step_arguments(parser: argparse.ArgumentParser) -> None:
    """They arrive as `steps`, each a SourceFile or a string of code."""
    parser.usage = "%(prog)s [options] (FILE | - | -c CODE)..."
    parser.add_argument(
        "files",
        nargs=argparse.REMAINDER,
        action=_Files,
        metavar="FILE",
        help="a step; - is standard input",
    )
    parser.add_argument(
        "-c", dest="steps", action="append", default=[], metavar="CODE", help="a step"
    )


def read_source_bytes(path: str) -> bytes:
    """A file, or standard input for "-". ValueError names what is wrong with it."""
    name = SourceFile(path).name
    try:
        with open(0, "rb", closefd=False) if path == "-" else open(path, "rb") as file:
            data = file.read(_MAX_SIZE + 1)
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from None
    if len(data) > _MAX_SIZE:
        raise ValueError(f"{name} is over the limit of 4 MiB for a step")
    try:
        if "\0" in decode_source(data):
            raise ValueError("it has null bytes")
    except (SyntaxError, LookupError, ValueError) as error:
        cause = str(error)
        if isinstance(error, UnicodeDecodeError):
            line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
            cause = f"line {line}: the byte 0x{byte:02x} is not {error.encoding.upper()}"
        raise ValueError(
            f"cannot read {name} as Python source: {cause}. Save it as UTF-8, not UTF-16 or "
            "UTF-32, or name its encoding in a coding line."
        ) from None
    return data
