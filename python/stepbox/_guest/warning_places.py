"""A warning names a line of the code, never one of this package."""

from __future__ import annotations

import os
import sys

from stepbox._guest.hooks import when_imported
from stepbox._guest.step import sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _adapt(warnings: Any) -> None:
    """Libraries blame their caller, which is this package where it draws or imports for the code.

    Not through `formatwarning`, whose replacement is denied the object of a ResourceWarning.
    """
    plain_format = warnings._formatwarnmsg_impl

    def format_warning(warning: Any) -> Any:
        if not (isinstance(warning.filename, str) and warning.filename.startswith(_PACKAGE)):
            return plain_format(warning)
        frame: FrameType | None = sys._getframe()
        while frame is not None and not sources.is_step(frame.f_code.co_filename):
            frame = frame.f_back
        if frame is None:
            return f"{warning.category.__name__}: {warning.message}\n"
        warning.filename, warning.lineno = frame.f_code.co_filename, frame.f_lineno
        return plain_format(warning)

    warnings._formatwarnmsg_impl = format_warning


when_imported("warnings", _adapt)
