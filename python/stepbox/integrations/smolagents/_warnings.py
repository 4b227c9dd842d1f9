"""Telling the operator where the sandbox ends."""

import itertools
import sys
import traceback
import warnings


class SandboxWarning(UserWarning):
    """Something is, or would have been, outside the sandbox or different inside it."""

    __module__ = "stepbox.integrations.smolagents"


def warn(message: str) -> None:
    """Warn at the line of the user's program that led here."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames)
    inside = itertools.takewhile(("stepbox", "smolagents").__contains__, packages)
    warnings.warn(message, SandboxWarning, stacklevel=1 + len(list(inside)))
