"""Gives an interpreter that the code starts the worker's adaptations to confinement.

The session's own interpreter also gets its place for pip. Any other, as a venv's, keeps its own.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location


class _UnlistedFinder:
    """Finds the granted packages of editable installs, whose folders cannot be listed."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for folder in self._folders if path is None else ():
            for file in (f"{folder}/{name}/__init__.py", f"{folder}/{name}.py"):
                if os.path.isfile(file) and _can_open(file):
                    return spec_from_file_location(name, file)
        return None


def _can_open(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError:
        return False
    return True


def _run(spec: ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)


class _PipWatch:
    """Sets the variable only for pip, or every program below this one would inherit it."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pip":
            os.environ.setdefault("PIP_PREFIX", os.environ["STEPBOX_PIP_PREFIX"])


def _add_sessions_packages() -> None:
    """Before the environment's, so that another version of a package can be installed."""
    import site

    usual = list(sys.path)
    for folder in os.environ.get("STEPBOX_SITES", "").split(os.pathsep):
        if os.path.exists(folder):
            site.addsitedir(folder)
    added = [entry for entry in sys.path if entry not in usual]
    at = next((i for i, entry in enumerate(usual) if entry.endswith("-packages")), len(usual))
    sys.path[:] = [*usual[:at], *added, *usual[at:]]
    sys.meta_path.insert(0, _PipWatch())


def _adapt() -> None:
    here = os.path.dirname(__file__)
    if prefix := os.environ.get("STEPBOX_PIP_PREFIX"):
        if sys.prefix == os.environ.get("STEPBOX_PREFIX"):
            _add_sessions_packages()
        elif os.environ.get("PIP_PREFIX") == prefix:  # From `pip --python`.
            del os.environ["PIP_PREFIX"]
    # pip fails on an entry that it cannot list.
    unlisted = [entry for entry in sys.path if os.path.isdir(entry) and not _can_open(entry)]
    sys.path[:] = [entry for entry in sys.path if entry != here and entry not in unlisted]
    if unlisted:
        sys.meta_path.append(_UnlistedFinder(unlisted))
    # The code may start any interpreter.
    if sys.version_info >= (3, 10) and "STEPBOX_CONFINED" in os.environ:
        package = os.path.normpath(os.path.join(here, "../../.."))
        _run(spec_from_file_location("stepbox", os.path.join(package, "__init__.py")))
        from stepbox._guest.compat import libraries

        libraries.install_in_child()
    _run(PathFinder.find_spec("sitecustomize"))  # The one that this one hides.


if __name__ == "sitecustomize":
    _adapt()
