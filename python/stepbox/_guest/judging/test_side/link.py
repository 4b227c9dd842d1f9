"""The test's end of the link."""

from __future__ import annotations

import linecache
from types import FrameType, MemberDescriptorType
from typing import Any

from stepbox._guest.judging.crossing import classes, operations
from stepbox._guest.judging.crossing.classes import Origin
from stepbox._guest.judging.crossing.link import CARRIED_ERRORS, Exchange, Link
from stepbox._guest.judging.test_side.exposure import Exposure
from stepbox._guest.judging.test_side.secrecy import Secrecy, is_comparing
from stepbox._guest.tools.registry import converter

_ITERATING = ("__next__", "__anext__")


def _refuse_tag(*parts: object) -> None:
    raise ValueError("a message holds only built-in types")


class TestLink(Link):
    is_test = True

    def __init__(
        self, exchange: Exchange, seconds: float | None, allowance: float, own_modules: set[str]
    ) -> None:
        """`allowance` is the CPU time that crossing may take."""
        super().__init__(exchange, {}, seconds)
        # The worker's own decoder trusts its host, and would load a pickle.
        vars(converter).update(build=_refuse_tag, weigh=_refuse_tag)
        self._allowance, self._own_modules = allowance, own_modules
        self._exposure, self.secrecy = Exposure(self, own_modules), Secrecy(self)
        self.doubts: dict[type[BaseException], str] = {}
        # By id. The solution can also raise an exception that was made in this process.
        self._raised_by_solution: dict[int, BaseException] = {}
        # By the id of the blank one that was lent, that and the failed assertion.
        self._withheld: dict[int, tuple[AssertionError, AssertionError]] = {}
        self.test_path = ""

    def request(self, operation: str, *operands: Any) -> Any:
        if self.meter.crossing_time() > self._allowance:
            self.refuse(
                f"carrying calls and values between the test and the solution took more than "
                f"{self._allowance:g} s of CPU time"
            )
        if operation == "call":
            self.secrecy.check_call(operands[0], [*operands[1], *dict(operands[2]).values()])
        elif operation == "await" and operations.has_other_tasks():
            self.doubt("several tasks were under way, and the solution runs one at a time")
        elif operation == "getattr" and operands[1] == "__globals__":
            self.doubt("the solution's globals cannot serve as a namespace here", TypeError)
        result = super().request(operation, *operands)
        self.secrecy.note_result(operation, operands, result)
        return result

    def request_special(self, target: object, name: str, arguments: tuple[object, ...]) -> Any:
        return self.secrecy.apply_special(target, name, arguments)

    def perform(self, operation: str, *operands: Any) -> object:
        self.doubt("each callback takes several frames of the stack", RecursionError)
        # A warning or a log record could quote the test's lines into a file of the workspace.
        lines, path = linecache.cache, self.test_path
        entry, lines[path] = lines.pop(path, None), (0, None, [], path)
        try:
            return self._exposure.perform(operation, *operands)
        finally:
            lines.pop(path, None)
            if entry is not None:
                lines[path] = entry

    def take_notes(self, notes: Any) -> None:
        try:
            for name, *change in notes:
                if type(name) is not str:
                    raise ValueError("the message is malformed")
                if name == "doubt":
                    self.doubt(
                        str.__str__(change[0])[:300], TypeError if change[1] else BaseException
                    )
                else:
                    self.topics[name].apply(*change)
        except Exception as fault:
            self.refuse(f"what the solution did around its call cannot be repeated: {fault!r}")

    def error_to_raise(self, error: Any, operation: str, operands: tuple[object, ...]) -> Any:
        if not issubclass(type(error), CARRIED_ERRORS):
            self.refuse("the solution's answer is malformed")
        if issubclass(type(error), SystemExit | ModuleNotFoundError):
            self._raised_by_solution[id(error)] = error
        is_iterating = operation == "special" and operands[1] in _ITERATING
        if issubclass(type(error), StopIteration) and not is_iterating:
            # Out of a function in map() or filter(), it would end the test's loop early.
            self.doubt("the solution raised StopIteration outside an iterator")
            return RuntimeError("the solution raised StopIteration")
        return self._original(error)

    def withheld(self, error: AssertionError) -> AssertionError:
        """The solution could have the real one quoted, by passing it where it causes an error."""
        blank = AssertionError()
        self._withheld[id(blank)] = blank, self._original(error)
        return blank

    def _original(self, error: Any) -> Any:
        return self._withheld[id(error)][1] if id(error) in self._withheld else error

    def has_withheld_other_than(self, error: BaseException) -> bool:
        originals = [original for _, original in self._withheld.values()]
        return bool(originals) and not any(each is error for each in originals)

    def is_from_solution(self, error: object) -> bool:
        entry = self.table.by_id.get(id(error))
        return id(error) in self._raised_by_solution or (entry is not None and not entry.is_lent)

    def doubt(self, cause: str, error: type[BaseException] = BaseException) -> None:
        self.doubts.setdefault(error, cause)

    def real(self, origin: Origin) -> Any:
        package = origin[0].partition(".")[0]
        if package in classes.VALUE_BASES and origin[0] in (package, "pathlib._local"):
            __import__(package)
        if (found := classes.find_class(origin)) is None:
            found = classes.find(origin)
            is_marker = origin == ("numpy", "nan") or classes.marker_origin(found) == origin
            return found if is_marker and origin[0] not in self._own_modules else None
        is_error = issubclass(found, Exception) or classes.is_built_in_error(found)
        is_safe = is_error or classes.is_data_class(found) or classes.is_time_zone_base(found)
        return found if is_safe else None

    def way_to_send(self, value: object) -> str:
        return self._exposure.way_to_send(value)

    def is_hidden(self, value: object) -> bool:
        return self._exposure.is_hidden(value)

    def is_test_frame(self, frame: FrameType) -> bool:
        return frame.f_globals.get("__name__") in self._own_modules

    def check_attribute(self, instance: object, name: str, value: object) -> None:
        owner = classes.defining_class(type(instance), name)
        member = None if owner is None else vars(owner)[name]
        is_method = type(member) is not MemberDescriptorType and (
            callable(member) or type(member) in (classmethod, staticmethod)
        )
        if is_method or (callable(value) and is_comparing(name)):
            self.refuse(f"the solution put its own {name} on a {type(instance).__name__}")
