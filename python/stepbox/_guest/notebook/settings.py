"""The magics that set up IPython itself. They do nothing, and warn where that could show."""

from __future__ import annotations

import os
import re
import sys
from types import ModuleType

from stepbox._guest import startup
from stepbox._guest.display.publisher import publisher
from stepbox._guest.notebook.invocation import Invocation

# Each class that a kernel configures, but for the completer, has one of these in its name.
_CONFIGURABLE = "App|Backend|Formatter|History|Kernel|Magics|Manager|Mixin|Publisher|Shell"
# By magic, the arguments that ask for what is so already, or for what no cell can observe.
HARMLESS = {
    **dict.fromkeys(("aimport", "autosave", "colors", "gui", "precision", "xmode"), "(?!)"),
    **dict.fromkeys(("load_ext", "reload_ext", "unload_ext"), "autoreload"),
    **dict.fromkeys(("automagic", "autoreload", "pdb"), "0|off"),
    "autoawait": "asyncio|True",
    "matplotlib": "inline",
    "config": rf"(?!\w*({_CONFIGURABLE}))\w+\.\w+ *=.*",
}
# By module: its spec, which a reload replaces, and when its file had last changed.
_versions: dict[str, tuple[object, int]] = {}


def ignore(magic: Invocation) -> None:
    if magic.name == "autoreload":
        publisher.at_step_end[:] = [each for each in publisher.at_step_end if each != _watch]
        if magic.arguments in ("2", "all", "3", "complete"):
            return _watch()
    if not re.fullmatch(HARMLESS[magic.name], magic.arguments):
        magic.warn(
            f"`{f'{magic} {magic.arguments}'.strip()}` does nothing here, unlike in IPython."
        )


def _watch() -> None:
    """After each step, warns of each module that %autoreload would load again."""
    publisher.at_step_end.append(_watch)
    folders = (startup.workspace, *startup.granted)
    for name, module in sys.modules.copy().items():
        try:
            spec = ModuleType.__getattribute__(module, "__spec__")  # Or a lazy module would load.
            changed = spec.origin.startswith(folders) and os.stat(spec.origin).st_mtime_ns
        except (AttributeError, OSError, TypeError):  # It has no file.
            continue
        before, _versions[name] = _versions.get(name), (spec, changed)
        if before and before[0] is spec and before[1] != changed:
            publisher.warn(
                f"The file of {name} has changed, but %autoreload does nothing here. The old code "
                f"runs until you call importlib.reload({name}) and import its names again."
            )
