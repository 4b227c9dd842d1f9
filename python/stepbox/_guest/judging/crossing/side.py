"""What the crossing asks of the process that it runs in."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NoReturn, Protocol

from stepbox._guest.judging.crossing.classes import Origin
from stepbox._guest.judging.crossing.table import Table

Note = tuple[Any, ...]

_PACKAGE = __name__.rpartition(".crossing")[0]


class Unsupported(BaseException):
    """Unwinds the code. The link has noted the cause, so catching this changes nothing."""


class Topic(Protocol):
    """One side's half of some state that code in one process would share, such as its folder."""

    def changes(self) -> Iterable[Note]:
        """Since the last message. The other half's `apply` gets each as its arguments."""

    @property
    def apply(self) -> Callable[..., None]: ...


class Side(Protocol):
    table: Table
    setup_classes: dict[str, type]
    # The test's side trusts nothing that it gets, and the solution's hides nothing that it has.
    is_test: bool

    def request(self, operation: str, *operands: object) -> Any:
        """Have the other side do something. Gives the result, or raises its exception."""

    def apply_special(self, target: object, name: str, arguments: tuple[object, ...]) -> Any:
        """Call a special method of a stand-in."""

    def refuse(self, cause: str) -> NoReturn:
        """End the case as unsupported."""

    def doubt(self, cause: str, error: type[BaseException] = BaseException) -> None:
        """Should the case fail with that error, this may be why, and so it is unsupported."""

    def real(self, origin: Origin) -> Any:
        """This side's own object of that name, if the other side may have it used. Or None."""

    def way_to_send(self, value: object) -> str:
        """For what is no data: "reference", "attributes" (a reference with them) or "pickle"."""

    def is_test_frame(self, frame: FrameType) -> bool:
        """Whether it runs the test's own code, and not a library's."""

    def is_hidden(self, value: object) -> bool:
        """Whether it must stay out of a pickle."""

    def withheld(self, error: AssertionError) -> AssertionError:
        """What the test's side lends in its place."""

    def check_attribute(self, instance: object, name: str, value: object) -> None:
        """The other side has set this on its copy."""


def calling_frame() -> FrameType:
    """The innermost frame that is not the judge's."""
    frame = sys._getframe(1)
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).startswith(_PACKAGE):
        frame = frame.f_back
    return frame
