"""What a loaded session will lack, though no name is lost. Each is a sentence for the model."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found, unused-ignore]
import os
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from stepbox._guest import hooks, startup
from stepbox._guest.saving.rebuild import is_heap_type, namespace

_MOST_LISTED = 30
# The libraries whose state `settings` keeps, so that the model need not hear of them.
_FULLY_KEPT = frozenset({"matplotlib", "mpl_toolkits", "numpy", "pandas"})
_members_of = vars(type)["__dict__"].__get__
_WRAPPERS = (staticmethod, classmethod, property, types.MethodType)


def _listed(items: Iterable[str]) -> str:
    names = [name[:100] for name in dict.fromkeys(items)]
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def is_own(value: Any) -> bool:
    """Whether the code has defined it, or its class. This runs none of the value's own code."""
    kind = type(value)
    if kind in _WRAPPERS:
        return is_own(value.fget if kind is property else value.__func__)
    if kind is types.FunctionType:
        return value.__globals__ is namespace
    kind = value if issubclass(kind, type) else kind
    home = is_heap_type(kind) and _members_of(kind).get("__module__")
    return type(home) is str and home == "__main__"


def _holds_own(member: Any) -> bool:
    """As a descriptor does that a library has made for the code, such as an accessor of pandas."""
    kind = type(member)
    is_descriptor = kind is not types.FunctionType and "__get__" in vars(kind)
    held = (
        object.__getattribute__(member, "__dict__") if is_descriptor and kind.__dictoffset__ else {}
    )
    return is_own(member) or any(map(is_own, held.values()))


def _patches(modules: Iterable[str]) -> Iterator[str]:
    """Where the code has put something of its own into a module, or into one of its classes."""
    for module in sorted({"builtins", "sys", *modules} - {"__main__"}):
        for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if is_own(value):
                if not (module == "sys" and name.startswith("last_")):
                    yield f"{module}.{name}"
            elif issubclass(type(value), type) and is_heap_type(value):
                members = _members_of(value)
                yield from (f"{module}.{name}.{key}" for key in members if _holds_own(members[key]))
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream, None) is not getattr(sys, f"__{stream}__", None):
            yield f"sys.{stream}"
    for number in range(1, _signal.NSIG):
        if is_own(_signal.getsignal(number)):
            yield f"the handler of signal {number}"


def _threads() -> list[str]:
    """But for those that are variables, which are named as lost."""
    names = dict(getattr(sys.modules.get("stepbox._guest.compat.resuming"), "lost_threads", {}))
    if threading := sys.modules.get("threading"):
        names |= {id(each): each.name for each in threading.enumerate()}
        names.pop(id(threading.main_thread()), None)
    held = set(map(id, namespace.values()))
    return [name for identity, name in names.items() if identity not in held]


def _tasks() -> list[str]:
    """Those that top-level await has left waiting."""
    loop = getattr(sys.modules.get("stepbox._guest.step.awaiting"), "_loop", None)
    tasks = sys.modules["asyncio"].all_tasks(loop) if loop else ()
    return sorted(getattr(task.get_coro(), "__qualname__", task.get_name()) for task in tasks)


def _libraries(mentioned: Iterable[str]) -> list[str]:
    packages = {name.partition(".")[0] for name in (*mentioned, *hooks.imported_by_code)}
    packages -= {*sys.stdlib_module_names, *_FULLY_KEPT, "stepbox", "__main__"}
    packages -= {f"_{name}" for name in packages}  # The native half of one that is listed.
    return sorted(name for name in packages if name in sys.modules)


def _files_beside_workspace() -> list[str]:
    """What the code has put at the top of a shell's home and temporary folders."""
    paths: list[str] = []
    for folder in startup.shell_folders:
        try:
            names = sorted(set(os.listdir(folder)) - {".profile"})
        except OSError:
            continue
        # A private /tmp has the way to the session's other folders, if they are in the machine's.
        ways = [*startup.own_folders, *startup.granted, *startup.default_grants]
        places = (os.path.join(folder, name) for name in names)
        paths += (p for p in places if not any(f"{way}/".startswith(f"{p}/") for way in ways))
    home = startup.shell_folders[0] if paths else ""
    return [f"~{path.removeprefix(home)}" if path.startswith(home) else path for path in paths]


def describe(remarks: dict[str, list[str]], bound: set[str], mentioned: set[str]) -> list[str]:
    """`bound` are the modules that are values, and `mentioned` all that the code may have used."""
    sentences = [f"These variables {what}: {_listed(names)}." for what, names in remarks.items()]
    if patches := _listed(_patches(bound)):
        sentences.append(f"What the code had put in these places is gone: {patches}.")
    if threads := _listed(_threads()):
        sentences.append(f"These threads no longer run: {threads}.")
    if tasks := _listed(_tasks()):
        sentences.append(f"These tasks no longer run: {tasks}.")
    if files := _listed(_files_beside_workspace()):
        sentences.append(f"These files were outside the workspace, and are gone: {files}.")
    if libraries := _listed(_libraries(mentioned)):
        sentences.append(
            "These modules start afresh, so what the code had set or stored inside them, such as "
            f"options or the tables of a default connection, may be gone: {libraries}."
        )
    return sentences
