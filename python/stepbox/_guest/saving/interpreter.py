"""The state of the interpreter and its process that the code can change, as plain data."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any

from stepbox import _worker
from stepbox._guest import hooks, startup
from stepbox._guest.saving.files import portable_path


def _search_path() -> list[str | None]:
    """The entries that the code added, around a None for those that every session has."""
    entries: list[str | None] = []
    for entry in sys.path:
        if entry in startup.first_search_path and sys.path.count(entry) == 1:
            entries += [None] * (None not in entries)
        elif isinstance(entry, str):
            entries.append(entry)
    return entries


def _changed_environment() -> dict[str, str | None]:
    before = startup.first_environment
    now = getattr(os.environ, "_data", before)
    return {
        os.fsdecode(name): os.fsdecode(now[name]) if name in now else None
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    }


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def state() -> dict[str, Any]:
    try:
        folder = portable_path(os.getcwd())
    except OSError:  # The code has removed its working folder.
        folder = "."
    return {
        "folder": folder,
        "path": [],
        "search_path": _search_path(),
        "environment": _changed_environment(),
        "umask": _umask(),
        "recursion_limit": sys.getrecursionlimit(),
        "int_digits": getattr(sys, "get_int_max_str_digits", lambda: None)(),
        "collects": gc.isenabled(),
        "futures": _worker.add_future_flags(0),
        "imported": sorted(hooks.imported_by_code),
    }


def restore(state: dict[str, Any], old_workspace: str) -> dict[str, str]:
    """Returns what is lost. Files of the first release have only some of the keys."""

    def moved(path: str) -> str:
        is_inside = f"{path}/".startswith(f"{old_workspace}/")
        return startup.workspace + path.removeprefix(old_workspace) if is_inside else path

    lost = {}
    try:
        os.chdir(os.path.join(startup.workspace, state["folder"]))
    except OSError as fault:
        lost["<working folder>"] = f"{state['folder']}: {fault.strerror}"
    added = [os.path.join(startup.workspace, path) for path in state["path"]]
    entries = state.get("search_path", [None, *added])
    usual = startup.first_search_path
    paths = [path for entry in entries for path in (usual if entry is None else [moved(entry)])]
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    for name, value in state.get("environment", {}).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = ":".join(map(moved, value.split(":")))
    if "TZ" in state.get("environment", ()):
        __import__("time").tzset()
    os.umask(state.get("umask", _umask()))
    sys.setrecursionlimit(state["recursion_limit"])
    if state.get("int_digits") is not None and hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(state["int_digits"])
    if not state.get("collects", True):
        gc.disable()
    _worker.add_future_flags(state["futures"])
    hooks.imported_by_code.update(state.get("imported", ()))
    return lost
