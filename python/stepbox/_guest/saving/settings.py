"""State that the code can change, and that no variable holds."""

from __future__ import annotations

import os
import sys
from typing import Any

from stepbox import _worker
from stepbox._guest import startup

# By module, the functions that get and set its state.
_ACCESSORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "decimal": ("getcontext", "setcontext"),
    "torch": ("get_rng_state", "set_rng_state"),
}


def library_states() -> dict[str, object]:
    """Under names that no variable can have."""
    getters = {
        name: getattr(sys.modules.get(name), get, None) for name, (get, _) in _ACCESSORS.items()
    }
    return {f"<{name}>": get() for name, get in getters.items() if get is not None}


def is_library_state(name: str) -> bool:
    return name.startswith("<") and name[1:-1] in _ACCESSORS


def set_library_state(name: str, state: object) -> None:
    module = name[1:-1]
    __import__(module)
    getattr(sys.modules[module], _ACCESSORS[module][1])(state)


def interpreter_state() -> dict[str, Any]:
    """Plain data. Folders count only within the workspace, and are relative to it."""
    root = startup.workspace

    def inside(paths: list[str]) -> list[str]:
        relative = [os.path.relpath(path, root) for path in paths if isinstance(path, str) and path]
        return [path for path in relative if path.split("/")[0] != ".."]

    try:
        folder, search_path = inside([os.getcwd()]), inside(sys.path)
    except OSError:  # The code has removed its working folder.
        folder, search_path = [], []
    return {
        "folder": folder[0] if folder else ".",
        "path": [path for path in search_path if path != "."],
        "recursion_limit": sys.getrecursionlimit(),
        "futures": _worker.add_future_flags(0),
    }


def set_interpreter_state(state: dict[str, Any]) -> None:
    root = startup.workspace
    if os.path.isdir(folder := os.path.join(root, state["folder"])):
        os.chdir(folder)
    paths = [os.path.join(root, path) for path in state["path"]]
    sys.path += [path for path in paths if path not in sys.path]
    sys.setrecursionlimit(state["recursion_limit"])
    _worker.add_future_flags(state["futures"])
