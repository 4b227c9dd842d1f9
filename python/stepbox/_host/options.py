"""What a caller hands to a session, checked before anything is sent."""

from __future__ import annotations

import os

from stepbox._model.limits import Limits, require_limits
from stepbox._model.policy import DEFAULT_POLICY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, TypeAlias

    from stepbox._engine.messages import Rollback

    Tools: TypeAlias = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]]

_SESSION_OPTIONS = (
    "tools",
    "variables",
    "limits",
    "policy",
    "workspace",
    "rollback",
    "on_output",
    "on_display",
    "notebook",
)


def check_option_names(options: Iterable[str]) -> None:
    """Checks `**options` that are to be passed on to a session."""
    for name in options:
        if name in _SESSION_OPTIONS:
            continue
        if name in Limits()._fields():
            advice = f"Pass limits=stepbox.Limits({name}=...)."
        elif name in DEFAULT_POLICY._fields():
            advice = f"Pass policy=stepbox.Policy({name}=...)."
        else:
            advice = f"A session takes {', '.join(_SESSION_OPTIONS)}."
        raise TypeError(f"there is no option named {name!r}. {advice}")


def require_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def require_count(name: str, count: int) -> int:
    if type(count) is not int:
        raise TypeError(f"{name} must be a whole number, not {count!r}")
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return count


def require_period(name: str, seconds: float | None) -> float | None:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float | None):
        raise TypeError(f"{name} must be seconds or None, not {seconds!r}")
    if seconds is not None and not seconds > 0:
        raise ValueError(f"{name} must be above 0, not {seconds!r}")
    return seconds


def require_wait(wait: float) -> float:
    if isinstance(wait, bool) or not isinstance(wait, int | float):
        raise TypeError(f"wait must be seconds, not {wait!r}")
    if not wait >= 0:
        raise ValueError(f"wait must be 0 or more, not {wait!r}")
    return float(wait)


def require_rollback(rollback: object) -> Rollback:
    if isinstance(rollback, bool):
        return rollback
    if isinstance(rollback, str) and rollback == "all":
        return "all"
    raise TypeError(f'rollback must be True or False, or "all", not {rollback!r}')


def source_bytes(code: object) -> bytes:
    if not isinstance(code, str):
        raise TypeError(f"code must be a str, not {type(code).__name__}")
    return code.encode("utf-8", "surrogatepass")


def input_bytes(stdin: object) -> bytes | None:
    if isinstance(stdin, str):
        return stdin.encode("utf-8", "surrogateescape")
    if isinstance(stdin, bytes | bytearray | memoryview):
        return bytes(stdin)
    if stdin is not None:
        raise TypeError(f"stdin must be str or bytes, not {type(stdin).__name__}")
    return None


def path_bytes(path: object) -> bytes:
    """The path as the worker spells it, whatever this machine's encoding and separator are."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise TypeError(f"a file's path must be a str or a Path, not {type(path).__name__}")
    if isinstance(path, os.PathLike):
        name = name.replace(os.sep, "/")
    return name.encode("utf-8", "surrogateescape")


def content_bytes(data: object) -> bytes:
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, (bytes, bytearray, memoryview)):
        return bytes(data)
    raise TypeError(f"a file's data must be bytes or a str, not {type(data).__name__}")


def named(what: str, mapping: Any) -> dict[str, Any]:
    if not hasattr(mapping, "items"):
        raise TypeError(f"{what}s must be a mapping from names, not {type(mapping).__name__}")
    for name in mapping:
        if not isinstance(name, str):
            raise TypeError(f"a {what}'s name must be a str, not {name!r}")
        if not name.isidentifier():
            raise ValueError(f"{name!r} cannot name a {what}: it is not a Python identifier")
    return dict(mapping)


def under_own_names(functions: Any) -> dict[str, Callable[..., Any]]:
    if isinstance(functions, str) or not hasattr(functions, "__iter__"):
        raise TypeError(f"tools must be a list or a mapping from names, not {functions!r}")
    tools: dict[str, Callable[..., Any]] = {}
    for tool in functions:
        name = getattr(require_function(tool), "__name__", "")
        if not name.isidentifier() or name in tools:
            raise ValueError(f"{tool!r} has no name of its own. Pass tools={{'name': tool}}.")
        tools[name] = tool
    return tools


def require_function(tool: object) -> Callable[..., Any]:
    if not callable(tool):
        raise TypeError(f"a tool must be a plain function, not a {type(tool).__name__}")
    return tool


def named_tools(given: object) -> dict[str, Callable[..., Any]]:
    tools = named("tool", given) if hasattr(given, "items") else under_own_names(given)
    for name, tool in tools.items():
        if not callable(tool):
            raise TypeError(f"the tool {name!r} is not callable: {tool!r}")
    return tools


def check_options(
    *,
    tools: object = None,
    variables: object = None,
    limits: Limits | None = None,
    **others: object,
) -> dict[str, Any]:
    """A session's options, for a session that opens later: what can be checked now is."""
    require_flag("notebook", others.get("notebook", False))
    return {
        "tools": None if tools is None else named_tools(tools),
        "variables": None if variables is None else named("variable", variables),
        "limits": None if limits is None else require_limits(limits),
        **others,
    }
