"""What `python FILE` sets up, where it is too rare or too long to do in C++."""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import SourceFileLoader

from stepbox._guest.compat.versions import SCRIPT_HAS_CACHED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def special_names(path: str) -> dict[str, object]:
    cached = {"__cached__": None} if SCRIPT_HAS_CACHED else {}
    return {"__file__": path, **cached, "__loader__": SourceFileLoader("__main__", path)}


def unshadow(folder: str) -> None:
    """Forget each module that we loaded ahead and that a file beside the script should hide."""
    names = {
        entry.name.removesuffix(".py")
        for entry in os.scandir(folder)
        if entry.name.endswith(".py") or os.path.isfile(os.path.join(entry, "__init__.py"))
    }
    loaded = list(sys.modules)
    # A new interpreter has these before it looks in the script's folder.
    names -= {*sys.builtin_module_names, *loaded[: loaded.index("site") + 1], "stepbox"}
    for name in loaded:
        if name.partition(".")[0] in names:
            del sys.modules[name]


def catch_warnings() -> Any:
    import warnings

    return warnings.catch_warnings(record=True)


def warm_up() -> None:
    """Input and output as scripts commonly do them, with no effect."""
    streams = sys.stdin, sys.stdout
    with open(os.devnull) as reader, open(os.devnull, "w") as writer:
        sys.stdin, sys.stdout = reader, writer
        try:
            print(reader.readline().split(), int("1"), *reader, reader.read(), sep=" ", flush=True)
            reader.buffer.read()
            input()
        except EOFError:
            pass
        finally:
            sys.stdin, sys.stdout = streams
