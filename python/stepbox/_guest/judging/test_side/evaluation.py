"""Keeps the test's process from evaluating text that the solution may have made."""

from __future__ import annotations
import __future__

import ast
import dis
import math
import re
import sys
from _string import formatter_field_name_split, formatter_parser  # type: ignore[import-not-found]
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial, wraps
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any

from stepbox._guest.hooks import when_imported
from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.side import Side
from stepbox._guest.judging.test_side.planted_code import is_importing

_PLAIN_FUNCTIONS = (abs, len, min, max, sum, round, sorted, pow, math.inf, math.nan)
_READS_NAME = ("LOAD_NAME", "LOAD_GLOBAL")
_READ_ANNOTATIONS = ("typing", "annotationlib", "inspect")
# These run the text that they are given, or that a file holds.
_RUN_TEXT = (
    *("bdb", "cProfile", "code", "logging.config", "pdb", "profile", "site", "trace"),
    "_pytest.skipping",
)
_TYPE_EXPRESSION = re.compile(r"""[\w\s.,|*\[\]'"-]*""", re.ASCII)
# The public attributes that lead to a frame or to all modules.
_WAYS_OUT = ("gi_frame", "cr_frame", "ag_frame", "tb_frame", "sys")
_FORMATTING = ("format", "format_map")


def _is_prying(attribute: str) -> bool:
    return attribute.startswith("_") or attribute in _WAYS_OUT


def _attributes_in(template: str) -> Iterator[str]:
    """Those that `format` would read before it met a fault."""
    with suppress(ValueError):
        for _, field, specification, _ in formatter_parser(template):
            if field is not None:
                steps = formatter_field_name_split(field)[1]
                yield from (name for is_attribute, name in steps if is_attribute)
                yield from _attributes_in(specification)


def _compiles_to(text: str, code: CodeType) -> bool:
    flags = code.co_flags & __future__.annotations.compiler_flag
    for mode in ("eval", "exec", "single"):
        with suppress(SyntaxError):
            if compile(text, code.co_filename, mode, flags, dont_inherit=True) == code:
                return True
    return False


def _only_computes(code: CodeType, frame: FrameType) -> bool:
    """Whether it has only literals, operators, and calls of data types or of the solution."""
    scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
    variables = vars(sys.modules["__main__"])
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if type(name) is CodeType:
            return False
        if instruction.opcode not in dis.hasname:
            continue
        if instruction.opname not in _READS_NAME:
            return False
        values = [scope[name] for scope in scopes if name in scope][:1]
        if name in variables and frame.f_globals is not variables:
            values.append(variables[name])  # A helper may have been given the test's globals.
        for value in values:
            is_data = classes.is_class(value) and classes.is_data_class(value)
            is_solutions = classes.is_stand_in(value) and callable(value)
            if not (is_data or is_solutions or any(value is it for it in _PLAIN_FUNCTIONS)):
                return False
    return True


class Evaluation:
    """`sources` are the caller's code, whose string literals may be evaluated."""

    def __init__(self, side: Side, *sources: str | bytes) -> None:
        self._side, self._sources = side, sources
        # The literals that have been compiled, with the latest last.
        self._compiled: dict[str, None] = {}
        self.checks: dict[str, Callable[..., None]] = {
            "compile": self._compile,
            "exec": self._execute,
        }
        when_imported("timeit", self._follow_timer)
        when_imported("string", self._follow_formatter)

    @cached_property
    def _literals(self) -> set[str]:
        found: set[object] = set()
        for source in self._sources:
            with suppress(SyntaxError, ValueError):  # A file of the case need not be Python.
                nodes = ast.walk(ast.parse(source))
                found |= {node.value for node in nodes if type(node) is ast.Constant}
        return {each for each in found if type(each) is str}

    @cached_property
    def _examples(self) -> set[str]:
        parser, found = sys.modules["doctest"].DocTestParser(), set()
        for literal in self._literals:
            with suppress(ValueError):
                found |= {example.source for example in parser.get_examples(literal)}
        return found

    def _is_literal(self, text: str) -> bool:
        """A lone name does not count, since the solution could choose it to read a variable."""
        return not text.strip().isidentifier() and text in self._literals

    def _refuse(self, evaluator: object) -> None:
        self._side.refuse(f"{evaluator} would run text as code, and the solution may have made it")

    def _compile(self, frame: FrameType, source: object, filename: object) -> None:
        text = source.decode(errors="replace") if type(source) is bytes else source
        module = frame.f_globals.get("__name__")
        if type(text) is not str or is_importing(self._side, frame):
            return
        if module == "doctest":
            if text not in self._examples:
                self._refuse(module)
        elif module in _READ_ANNOTATIONS:
            if not (self._only_names_types(text) or self._is_literal(text)):
                self._refuse(module)
        elif self._has_given_text(frame, "compile", "eval", "exec") and self._is_literal(text):
            self._compiled.pop(text, None)
            self._compiled[text] = None

    def _execute(self, frame: FrameType, code: object) -> None:
        side, module = self._side, frame.f_globals.get("__name__")
        if type(code) is not CodeType or is_importing(side, frame):
            return
        if not self._has_given_text(frame, "eval", "exec"):
            return
        # These have a namespace from their caller, which cannot be seen from here.
        if module not in _RUN_TEXT and _only_computes(code, frame):
            return
        if not any(_compiles_to(text, code) for text in reversed(self._compiled)):
            self._refuse(module if module in _RUN_TEXT else "the test")

    def _has_given_text(self, frame: FrameType, *functions: str) -> bool:
        """`frame` has called one of `functions`, and not for code of a library's own making."""
        # A library that does not name the function was handed it, as in `column.apply(eval)`.
        is_handed = set(functions).isdisjoint(frame.f_code.co_names)
        module = frame.f_globals.get("__name__")
        return is_handed or module in _RUN_TEXT or self._side.is_test_frame(frame)

    def _only_names_types(self, annotation: str) -> bool:
        """It has no call, no prying name, and none of the test's variables that hold data."""
        variables = vars(sys.modules["__main__"])
        for word in re.findall(r"\w+", annotation):
            value = variables.get(word, type)
            is_alias = type(value).__module__ in ("typing", "types")
            if _is_prying(word) or not (is_alias or isinstance(value, type | ModuleType)):
                return False
        # The solution chooses the namespace too, and could put there what it has been lent.
        if "." in annotation.replace("...", "") and self._side.table.has_lent():
            return False
        return bool(_TYPE_EXPRESSION.fullmatch(annotation))

    def _follow_timer(self, timeit: Any) -> None:
        """It takes a function or text alike, and compiles the text within code of its own."""
        original = timeit.Timer.__init__

        @wraps(original)
        def start(timer: object, /, *args: object, **kwargs: object) -> None:
            for given in (*args[:2], kwargs.get("stmt"), kwargs.get("setup")):
                if not isinstance(given, str) or self._is_literal(text := str.__str__(given)):
                    continue
                if not _only_computes(compile(text, "<timeit-src>", "exec"), sys._getframe(1)):
                    self._refuse("timeit")
            original(timer, *args, **kwargs)

        timeit.Timer.__init__ = start

    def _follow_formatter(self, string: Any) -> None:
        original = string.Formatter.vformat

        @wraps(original)
        def fill(formatter: object, format_string: str, args: object, kwargs: object) -> object:
            return original(formatter, self.checked_format(format_string), args, kwargs)

        string.Formatter.vformat = fill

    def checked_format(self, value: Any) -> object:
        """`value` is about to have its `format` or `format_map` called."""
        if value is str:
            return SimpleNamespace(**{each: partial(self._format, each) for each in _FORMATTING})
        if issubclass(type(value), str):
            text = str.__str__(value)
            if any(map(_is_prying, _attributes_in(text))) and not self._is_literal(text):
                self._side.refuse("the test would fill in a format that reads private attributes")
        return value

    def _format(self, method: str, template: str, /, *args: object, **kwargs: object) -> object:
        return getattr(str, method)(self.checked_format(template), *args, **kwargs)
