"""Keeps what the test expects from the solution's objects.

An object that is asked whether it equals a value learns the value, and can say yes. So the test
compares only data, in its own process. Where that is not possible the case is unsupported.
"""

from __future__ import annotations

import operator
from opcode import opmap
from typing import Any

from stepbox._guest.hooks import when_imported
from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.classes import is_class, is_stand_in
from stepbox._guest.judging.crossing.side import Side, calling_frame
from stepbox._guest.judging.crossing.stand_ins import COMPARISONS, OPERATORS

# The marks of entries.
CONSTRUCTOR = "a class that the test names"
_BUILT = "built by the test"
_DISTANCE = "built by the test, with a subtraction or a division of its own value"
_COMPARING = "a method that compares"
_FOR_LIBRARY = "a method that a library looked up"

# The methods by which strings, sets, arrays and tables are compared.
_COMPARING_METHODS = frozenset(
    (
        *("equals", "eq", "ne", "lt", "le", "gt", "ge", "compare", "isin", "isclose", "allclose"),
        *("startswith", "endswith", "issubset", "issuperset", "isdisjoint"),
        *("difference", "symmetric_difference"),
    )
)
_MEASURING = frozenset(f"__{how}{name}__" for name in ("sub", "truediv") for how in ("", "r", "i"))
_TO_NUMBER = frozenset(
    f"__{name}__"
    for name in ("abs", "neg", "pos", "float", "int", "index", "complex", "round", "bool", "array")
)
_RAISES = opmap["RAISE_VARARGS"]


def is_comparing(name: str) -> bool:
    return name in _COMPARING_METHODS


class Secrecy:
    def __init__(self, side: Side) -> None:
        self._side = side
        when_imported("pandas.core.generic", self._follow_labels)

    def _follow_labels(self, generic: Any) -> None:
        """A Series gives its items as attributes, so one of them could pose as a method."""
        original = generic.NDFrame.__getattr__

        def by_label(table: object, name: str) -> object:
            found = original(table, name)
            if is_comparing(name) and callable(found):
                self._side.refuse(f"the {name} of a {type(table).__name__} is one of its items")
            return found

        generic.NDFrame.__getattr__ = by_label

    def _mark_of(self, value: object) -> str:
        """An object is the test's own work only until the solution gives it as a result."""
        entry = self._side.table.by_id.get(id(value))
        if entry is None or (entry.mark in (_BUILT, _DISTANCE) and entry.receipts > 1):
            return ""
        return entry.mark

    def mark(self, value: object, mark: str) -> None:
        if is_stand_in(value):
            self._side.table.by_id[id(value)].mark = mark

    def check_call(self, function: object, arguments: list[object]) -> None:
        mark = self._mark_of(function)
        data = [each for each in arguments if not is_stand_in(each)]
        if mark == _FOR_LIBRARY:  # Such as `read(4096)` and `all(axis=None)`.
            data = [each for each in data if each is not None and type(each) not in (bool, int)]
        if data and mark in (_COMPARING, _FOR_LIBRARY):
            self._side.refuse(
                "a method of the solution's object would be given a value of the test's to "
                "compare with. Compare data that the object gives instead"
            )

    def note_result(self, operation: str, operands: tuple[Any, ...], result: object) -> None:
        if operation == "call" and self._mark_of(operands[0]) == CONSTRUCTOR:
            if not is_class(result):
                self.mark(result, _BUILT)
        elif operation == "getattr" and callable(result) and operands[1][:2] != "__":
            if is_comparing(operands[1]) and self._mark_of(operands[0]) not in (
                _BUILT,
                CONSTRUCTOR,
            ):
                if not is_stand_in(result):  # Such as `bool`, which says yes to most values.
                    self._side.refuse(f"the solution's {operands[1]} is not its own method")
                self.mark(result, _COMPARING)
            elif not is_class(result) and not self._side.is_test_frame(calling_frame()):
                is_for_mock = calling_frame().f_globals.get("__name__") == "unittest.mock"
                if not is_for_mock and self._mark_of(result) != _COMPARING:
                    self.mark(result, _FOR_LIBRARY)

    def apply_special(self, target: object, name: str, arguments: tuple[Any, ...]) -> Any:
        side, mark = self._side, self._mark_of(target)
        if name in ("__exit__", "__aexit__"):
            return self._leave(target, name, arguments)
        is_question = name in COMPARISONS or name in ("__contains__", "__instancecheck__")
        has_own_operand = (is_question or name in OPERATORS) and not is_stand_in(arguments[0])
        is_built = mark in (_BUILT, _DISTANCE)
        if name in ("__eq__", "__ne__") and arguments[0] is None:
            return self._compare_with_none(target, name)
        if has_own_operand and (name in COMPARISONS or not is_built):
            return self._apply_to_data(target, name, arguments[0])
        result = side.request("special", target, name, arguments)
        measures = has_own_operand and name in _MEASURING
        measures |= mark == _DISTANCE and (has_own_operand or name in _TO_NUMBER)
        if measures and not is_stand_in(result) and result is not NotImplemented:
            self._refuse(target, name)
        if is_built and (name in OPERATORS or name in _TO_NUMBER) and is_stand_in(result):
            if result is target:
                side.table.by_id[id(target)].receipts -= 1
            self.mark(result, _DISTANCE if measures else _BUILT)
        return result

    def _compare_with_none(self, target: object, name: str) -> Any:
        """None is no secret, and to differ from it gains nothing."""
        answer = self._side.request("special", target, name, (None,))
        if answer is not NotImplemented and answer is not (name == "__ne__"):
            self._refuse(target, name)
        return answer

    def _apply_to_data(self, target: object, name: str, operand: object) -> Any:
        answer = self._side.request("data", target, name)
        if answer is NotImplemented and (name in COMPARISONS or name in OPERATORS):
            return answer
        if type(answer) not in classes.CONTAINERS or name == "__instancecheck__":
            self._refuse(target, name)
        if name == "__contains__":
            return operator.contains(answer, operand)
        if name in COMPARISONS or hasattr(operator, name):
            return getattr(operator, name)(answer, operand)
        return getattr(operator, f"__{name[3:]}")(operand, answer)

    def _refuse(self, target: object, name: str) -> None:
        self._side.refuse(
            f"the test would have to trust {name} of the solution's {type(target).__name__} with "
            "one of its own values. Compare data that the object gives, or define the class in "
            'the case\'s "setup"'
        )

    def _leave(self, manager: object, name: str, arguments: tuple[Any, ...]) -> Any:
        """A context manager may swallow only what the test raises on purpose."""
        kind, error, trace = arguments
        if error is not None and not isinstance(error, Exception):
            kind = error = None
        answer = self._side.request("special", manager, name, (kind, error, None))
        while trace is not None and trace.tb_next is not None:
            trace = trace.tb_next
        may_swallow = arguments[1] is None or (
            error is not None
            and not isinstance(error, AssertionError)
            and trace is not None
            and self._side.is_test_frame(trace.tb_frame)
            and (
                trace.tb_frame.f_code.co_code[trace.tb_lasti] == _RAISES
                or kind is ZeroDivisionError
            )
        )

        def checked(swallows: object) -> bool:
            if swallows and not may_swallow:
                self._side.refuse("the solution's context manager would swallow the test's failure")
            return bool(swallows)

        async def checked_later() -> bool:
            return checked(await answer)

        return checked(answer) if name == "__exit__" else checked_later()
