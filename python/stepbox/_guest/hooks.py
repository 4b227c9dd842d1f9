"""Acting on a module when the code imports it, so that nobody else pays for the import."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_IMPORT_SYSTEM = ("_frozen_importlib", "importlib._bootstrap", "importlib")

_waiting: dict[str, list[Callable[[Any], object]]] = {}
# The packages that the code was the first to import. A saved session names them.
imported_by_code: set[str] = set()


class _NotifyingLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in _waiting.pop(self._spec.name, ()):
            callback(module)


def _is_asked_by_code() -> bool:
    frame = sys._getframe(1).f_back
    while frame is not None and frame.f_globals.get("__name__") in _IMPORT_SYSTEM:
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "__main__"


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is None and _is_asked_by_code():
            imported_by_code.add(name)
        if name not in _waiting:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            if (spec := finder.find_spec(name, path, target)) is not None:
                if spec.loader is not None:
                    spec.loader = _NotifyingLoader(spec)  # type: ignore[assignment]
                return spec
        return None


def when_imported(name: str, callback: Callable[[Any], object]) -> None:
    """Call `callback(module)` once: now if the module is loaded, and otherwise when it is."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(callback)


sys.meta_path.insert(0, _Finder())
