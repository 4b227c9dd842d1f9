"""matplotlib's list of fonts, without a cache.

Each session has a new home, so matplotlib would read every font of the machine in each, and a
cache that sessions shared would let one poison it for the others. Instead matplotlib's own fonts
answer what they can, and the machine's are read only when the code asks for one.
"""

from __future__ import annotations

import os
import sys
import threading
from functools import cache
from typing import Any

_GENERIC = ("serif", "sans-serif", "monospace", "cursive", "fantasy")
# The machine may have lighter or narrower members of matplotlib's own families.
_OWN_WEIGHTS = ("normal", "regular", "bold", 400, 700)


def install(matplotlib: Any) -> None:
    """Step in when font_manager, as it is imported, asks where its cache is."""
    plain_cachedir = matplotlib.get_cachedir

    def get_cachedir() -> Any:
        module: Any = sys.modules.get("matplotlib.font_manager")
        if not hasattr(module, "json_load") or hasattr(module, "fontManager"):
            return plain_cachedir()
        matplotlib.get_cachedir = plain_cachedir
        plain_load = module.json_load

        def json_load(path: object) -> object:
            module.json_load = plain_load
            return _manager_on_demand(module, matplotlib.rcParams)

        module.json_load = json_load
        return os.path.expanduser("~/.cache/matplotlib")

    matplotlib.get_cachedir = get_cachedir


def _manager_of_own_fonts(module: Any) -> Any:
    plain_find = module.findSystemFonts

    def find_own(fontpaths: object = None, fontext: str = "ttf") -> Any:
        return plain_find(fontpaths, fontext) if fontpaths and fontext == "ttf" else []

    module.findSystemFonts = find_own
    try:
        manager = module.FontManager()
    finally:
        module.findSystemFonts = plain_find
    # It leaves a cancelled timer behind, and a preload must leave no thread.
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and thread.finished.is_set():
            thread.join()
    return manager


def _manager_on_demand(module: Any, settings: Any) -> object:
    own = _manager_of_own_fonts(module)
    own_families = {font.name.lower() for font in own.ttflist}
    whole = cache(module.FontManager)
    properties = module.FontProperties._from_any

    def is_own(font: Any) -> bool:
        choices = font.get_family()
        if choices and choices[0].lower() in ("sans", "sans serif"):
            choices = ["sans-serif"]
        if choices and choices[0].lower() in _GENERIC:
            choices = settings["font." + choices[0].lower()]
        is_plain = font.get_weight() in _OWN_WEIGHTS and font.get_stretch() == "normal"
        return is_plain and bool(choices) and choices[0].lower() in own_families

    class FontManager(module.FontManager):  # type: ignore[misc]
        def __init__(self) -> None:
            self.__dict__.update(vars(own))
            del self.ttflist, self.afmlist

        def __getattr__(self, name: str) -> Any:
            if name not in ("ttflist", "afmlist"):
                raise AttributeError(f"'FontManager' object has no attribute {name!r}")
            return self.__dict__.setdefault(name, getattr(whole(), name))

        def findfont(self, prop: Any, fontext: str = "ttf", *more: Any, **options: Any) -> Any:
            if "ttflist" not in self.__dict__ and fontext == "ttf" and is_own(properties(prop)):
                return own.findfont(prop, fontext, *more, **options)
            return super().findfont(prop, fontext, *more, **options)

    return FontManager()
