"""One use of a magic: its text, and the place in the code that it runs at."""

from __future__ import annotations

import ast
import builtins
import re
import shlex
from collections.abc import Callable, Iterator
from getopt import GetoptError, getopt, gnu_getopt
from string import Formatter
from types import CodeType, FrameType
from typing import Any, NamedTuple

from stepbox._guest.display.publisher import publisher
from stepbox._guest.notebook.rewriting import translate
from stepbox._guest.step import sources

# $name, $name.attribute or $$name.
_DOLLAR = re.compile(r"\$(\$?[\w.]+)")


class UsageError(Exception):
    """A magic that does not exist, or that was given the wrong arguments."""

    __module__ = "builtins"


class Invocation:
    """`body` is None for a line magic. `call_as_step(f, *args)` calls from a frame of the step."""

    def __init__(
        self,
        frame: FrameType,
        call_as_step: Callable[..., Any],
        name: str,
        arguments: str,
        body: str | None,
    ) -> None:
        self.name = name
        self.arguments = arguments
        self.body = body
        self.filename = frame.f_code.co_filename
        self.line = frame.f_lineno
        self.globals = frame.f_globals
        self.locals = frame.f_locals
        self._call_as_step = call_as_step

    def __str__(self) -> str:
        return f"{'%' if self.body is None else '%%'}{self.name}"

    def mistake(self, text: str) -> UsageError:
        return UsageError(f"{self} {text}")

    def warn(self, text: str) -> None:
        publisher.warn(f"Line {self.line}: {text}")

    def words(self, *, keeps_quotes: bool = False) -> list[str]:
        try:
            return shlex.split(self.arguments, posix=not keeps_quotes)
        except ValueError as fault:
            raise self.mistake(f"cannot split its arguments: {fault}") from None

    def options(
        self, words: list[str], letters: str, *names: str, anywhere: bool = False
    ) -> tuple[dict[str, str], list[str]]:
        """The options, declared as for getopt, and the other words. Any other option is refused."""
        try:
            options, rest = (gnu_getopt if anywhere else getopt)(words, letters, names)
        except GetoptError as fault:
            known = [*(f"-{each}" for each in letters if each != ":"), *(f"--{n}" for n in names)]
            raise self.mistake(f"takes {', '.join(known) or 'no options'} here: {fault}") from None
        return dict(options), rest

    def variables(self) -> dict[str, Any]:
        """As one namespace, since a function or comprehension inside a magic sees only globals."""
        return self.globals if self.locals is self.globals else {**self.globals, **self.locals}

    def parse(self, code: str, *, is_body: bool = False) -> ast.Module:
        """The tree of the magic's own code, with the lines and columns that it has in the step."""
        python = translate("\n" * (self.line - 1 + is_body) + code, self.filename)
        tree = ast.parse(python, self.filename)
        line = sources.line(self.filename, self.line)
        shift = 0 if is_body else len(line[: max(line.rfind(code), 0)].encode(errors="replace"))
        for node in ast.walk(tree):
            for name in ("col_offset", "end_col_offset"):
                if hasattr(node, name):
                    setattr(node, name, getattr(node, name) + shift)
        return tree

    def compile(self, code: Any, mode: str, filename: str | None = None) -> CodeType:
        """Under the same guards as the step. Its `__future__` imports reach no other file."""
        compiled: CodeType = self._call_as_step(
            builtins.compile, code, filename or self.filename, mode, 0, filename is not None
        )
        return compiled

    def evaluate(self, expression: str) -> Any:
        return eval(self.compile(expression.strip(), "eval", "<string>"), self.variables())

    def expand(self, text: str) -> str:
        """Fills in `{expression}` and `$name`, as IPython's DollarFormatter does.

        If one field fails, as awk's {print $1} does, IPython fills in none. Fields that use the
        code's variables are still filled in here, and quotes count as in the shell, with a warning.
        """
        try:
            pieces = list(_pieces(text))
        except ValueError:  # A brace with no partner.
            return text
        values = {at: self._value(piece) for at, piece in enumerate(pieces) if piece.is_field}
        if failed := [pieces[at].written for at, value in values.items() if value is None]:
            names = self.variables().keys()
            values = {
                at: values[at] if piece.is_field else self._value(piece)
                for at, piece in enumerate(pieces)
                if not piece.is_quoted and names & re.findall(r"\w+", piece.expression)
            }
            if set(values.values()) <= {None}:
                return text
            self.warn(f"{failed[0]} has no value in Python. Unlike IPython, the rest is filled in.")
        for at, piece in enumerate(pieces):
            if not failed and piece.expression and piece.is_field == piece.is_quoted:
                value = None if piece.is_quoted else self._value(piece)
                if value != values.get(at):
                    values[at], does = value, "left to the shell" if value is None else "filled in"
                    self.warn(f"{piece.written} is {does}. IPython miscounts the quotes around it.")
        return "".join(
            piece.written if (value := values.get(at)) is None else value
            for at, piece in enumerate(pieces)
        )

    def _value(self, piece: _Piece) -> str | None:
        try:
            return format(Formatter().convert_field(self.evaluate(piece.expression), piece.mark))
        except Exception as fault:
            if "_stepbox_kind" in vars(fault):  # A guard's refusal is always reported.
                raise
            return None


class _Piece(NamedTuple):
    written: str
    expression: str = ""
    mark: str | None = None  # The r of {name!r}.
    is_field: bool = False  # To IPython, which counts only the quotes up to the next brace.
    is_quoted: bool = False  # A $name that the shell sees inside single quotes.


def _pieces(text: str) -> Iterator[_Piece]:
    quotes = 0
    for literal, field, after_colon, mark in Formatter().parse(text):
        quotes_at_end = quotes + literal.count("'")
        for place, part in enumerate(_DOLLAR.split(literal)):
            quotes += part.count("'")
            is_seen = (quotes_at_end - quotes) % 2 == 0
            if place % 2 == 0:
                yield _Piece(part)
            elif part[0] == "$":
                yield _Piece(part if is_seen else f"${part}")
            else:
                yield _Piece(f"${part}", part, None, is_seen, quotes % 2 == 1)
        if field is not None:
            # What follows a colon is no format: it is the rest of a slice or a lambda.
            suffix, rest = f"!{mark}" if mark else "", after_colon and f":{after_colon}"
            yield _Piece(f"{{{field}{suffix}{rest}}}", f"{field}{rest}", mark, True)
