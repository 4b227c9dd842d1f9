"""Virtual environments in the workspace, which link to an interpreter and name their own path."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from stepbox._guest import startup
from stepbox._guest.advice.paths import is_within

_LARGEST_REWRITTEN = 1 << 20
# The files in which venv and installers write absolute paths: in an environment, and in any folder
# of packages, for an editable install.
_OF_AN_ENVIRONMENT = re.compile(r"(.*/)?bin/[^/]+|(.*/)?pyvenv\.cfg")
_OF_AN_INSTALL = re.compile(
    r".*/site-packages/([^/]+\.(pth|egg-link)|__editable__[^/]+\.py|[^/]+/direct_url\.json)"
)


def _is_of_an_environment(path: str) -> bool:
    if not (found := _OF_AN_ENVIRONMENT.fullmatch(path)):
        return False
    return os.path.isfile(os.path.join(startup.workspace, found[1] or found[2] or "", "pyvenv.cfg"))


def is_interpreter_link(path: str) -> bool:
    """For a link that leaves the workspace. It leads only to what every session may read."""
    place = os.path.join(startup.workspace, path)
    is_granted = os.path.isfile(place) and is_within(place, startup.default_grants)
    return is_granted and _is_of_an_environment(path)


def move(paths: Iterable[str], old_workspace: str) -> None:
    """Makes those of these new files that belong to an environment name the new workspace."""
    if old_workspace == startup.workspace:
        return
    old = re.compile(re.escape(os.fsencode(old_workspace)) + rb"(?![\w.-])")
    new = os.fsencode(startup.workspace)
    for path in paths:
        if not (_OF_AN_INSTALL.fullmatch(path) or _is_of_an_environment(path)):
            continue
        place = os.path.join(startup.workspace, path)
        if os.path.getsize(place) <= _LARGEST_REWRITTEN and os.access(place, os.R_OK | os.W_OK):
            with open(place, "r+b") as file:
                text = file.read()
                # In a compiled program, a path cannot change its length.
                if b"\0" not in text and old.search(text):
                    file.seek(0)
                    file.write(old.sub(lambda _: new, text))
                    file.truncate()
