"""Where a callable that the user hands over runs: in the worker, or in the host as a tool."""

from __future__ import annotations

import builtins
import functools
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from smolagents import MultiStepAgent, Tool
from smolagents.local_python_executor import BASE_PYTHON_TOOLS, custom_print

# These libraries' functions open any path that they are given, and some unpickle or evaluate it.
_LIBRARIES = frozenset(
    {"PIL", "matplotlib", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn", "sympy"}
)

MATH_NAMES = [name for name in BASE_PYTHON_TOOLS if not hasattr(builtins, name)]


def is_base(name: str, value: object) -> bool:
    """Whether this is one of smolagents' stand-ins for what real Python already has."""
    return name in BASE_PYTHON_TOOLS and BASE_PYTHON_TOOLS[name] is value


def is_tool(value: object) -> bool:
    return isinstance(value, Tool | MultiStepAgent)


def is_function(value: object) -> bool:
    return inspect.isroutine(value) or isinstance(value, functools.partial)


def workers_own(value: object, imports: Iterable[str]) -> tuple[str, object] | None:
    """How the worker gets its own version of a library's function, class or module, if it is one.

    As a tool, `open` or `pandas.read_csv` would do for the code all that the host may do.
    """
    if isinstance(value, ModuleType):
        return "module", value.__name__
    if value is custom_print or value is BASE_PYTHON_TOOLS["getattr"]:
        value = print if value is custom_print else getattr
    target = value
    while isinstance(target, functools.partial):
        target = target.func
    package = _package_of(target)
    importable = {pattern.partition(".")[0] for pattern in imports}
    if not any(package in names for names in (sys.stdlib_module_names, _LIBRARIES, importable)):
        return None
    try:
        return "pickle", pickle.dumps(value)
    except Exception:
        return None


def _package_of(target: Any) -> str | None:
    """The package that defines a callable. None for an object or bound method: it has state."""
    owner = getattr(target, "__self__", None)
    if not callable(target) or not (owner is None or isinstance(owner, ModuleType | type)):
        return None
    if not hasattr(target, "__name__"):
        return None
    module = getattr(target, "__module__", None) or getattr(
        owner or getattr(target, "__objclass__", type(target)), "__module__", ""
    )
    return str(module).partition(".")[0]


def as_function(tool: Any) -> Callable[..., Any]:
    """A Tool as the prompt shows it: with its description, and the signature of `forward`."""
    # Sanitizing would have the host open a path that the code chose, as an image or a sound.
    fixed = {"sanitize_inputs_outputs": False} if type(tool).__call__ is Tool.__call__ else {}

    def function(*args: Any, **kwargs: Any) -> Any:
        return tool(*args, **fixed, **kwargs)

    forward = tool.forward
    # The decorator @tool gives its wrapper a parameter `self` that does not exist.
    vars(function)["__wrapped__"] = (
        forward if inspect.ismethod(forward) else inspect.unwrap(forward)
    )
    function.__doc__ = tool.description
    return function
