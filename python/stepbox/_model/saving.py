"""What saving a session and pausing a step give the caller."""

from __future__ import annotations

from stepbox._model.frozen import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class SaveReport(Frozen):
    """What `Session.save` wrote, and what it had to leave out."""

    __module__ = "stepbox"

    lost: dict[str, str]
    """The reason for each variable that could not be saved."""
    lost_files: dict[str, str]
    """The same for each path in the workspace."""
    warnings: list[str]
    size: int
    """Of the file, in bytes."""

    def __init__(
        self, *, lost: dict[str, str], lost_files: dict[str, str], warnings: list[str], size: int
    ) -> None:
        self.__dict__.update(lost=lost, lost_files=lost_files, warnings=warnings, size=size)


class DamagedFileError(ValueError):
    """The file is no saved session, or is cut short or changed, so no later load can succeed."""

    __module__ = "stepbox"


class Pause(BaseException):
    """Raise it in a tool to end the step until `Session.resume`. The code cannot catch it.

    It is no Exception, so that it passes the handlers that frameworks put around a tool.
    """

    __module__ = "stepbox"

    def __init__(self, payload: Any = None) -> None:
        super().__init__(payload)
        self.payload = payload


class Pending(Frozen):
    """The call that paused a step."""

    __module__ = "stepbox"

    tool: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    payload: Any
    """What the tool gave to `Pause`."""
    code: str
    """The step's source."""
    stdout: str
    """What the step had printed."""
    _id: str

    def __init__(
        self,
        *,
        tool: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        payload: Any,
        code: str = "",
        stdout: str = "",
        id: str = "",
    ) -> None:
        self.__dict__.update(tool=tool, args=args, kwargs=kwargs, payload=payload)
        self.__dict__.update(code=code, stdout=stdout, _id=id)

    @property
    def id(self) -> str:
        """The call's `current_call().id`. It takes no part in `==`, which compares the request."""
        return self._id
