"""In the solution's own process. The solution can tamper with it, so nothing here is trusted."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from types import CoroutineType, ModuleType
from typing import Any

from stepbox._guest.judging.references import convert_references
from stepbox._guest.step import errors
from stepbox._values.opaque import Opaque
from stepbox._values.shapes import shape_of

_module = sys.modules["__main__"]
# What the test holds references to, by the text of its Opaque.
_objects: dict[str, object] = {}
_texts: dict[int, str] = {}


def prepare() -> None:
    """The next step is the solution, which runs as a module does when it is imported."""
    _module.__name__ = "solution"
    sys.modules["solution"] = _module
    convert_references(_reference, lambda kind, text: _objects[text])


def call(path: str, args: list[Any], kwargs: dict[str, Any]) -> object:
    first, *rest = path.split(".")
    target = _named(first)
    for name in rest:
        target = getattr(target() if isinstance(target, type) else target, name)
    value = target(*args, **kwargs)
    return _awaited(value) if isinstance(value, CoroutineType) else value


def run_test(source: str, names: list[str]) -> tuple[str, str]:
    """With isolated=False."""
    from stepbox._guest.judging import tests

    pinned = {name: _named(name) for name in names}
    return tests.run(source, vars(_module), pinned, is_isolated=False)


def perform(operation: str, operands: tuple[Any, ...]) -> tuple[object, ...]:
    """For an isolated test: (the value,) or (an exception's class, arguments and traceback)."""
    try:
        return (_OPERATIONS[operation](*operands),)
    except MemoryError:
        raise
    except Exception as error:
        trace = "" if type(error) is StopIteration else errors.describe(error, None)[1]
        return type(error), error.args, trace


def _named(name: str) -> Any:
    value = vars(_module).get(name, _module)
    if value is _module:
        raise NameError(f"the solution defines no {name!r}")
    if isinstance(value, ModuleType):
        raise NameError(f"the module {name!r} is the solution's. The test must import it too")
    return value


def _awaited(coroutine: Any) -> object:
    import asyncio

    return asyncio.run(coroutine)


def _reference(value: object, can_be_copied: bool) -> Opaque | None:
    # The copy of a dataclass or an enum's member would have lost its methods.
    is_record = shape_of(type(value)) not in (None, "tuple")
    if can_be_copied and (not is_record or isinstance(value, int | float | str)):
        return None
    text = _texts.setdefault(id(value), f"<{type(value).__name__} object {len(_texts)}>")
    _objects[text] = value
    if isinstance(value, type) and issubclass(value, Exception):
        names = [kind.__name__ for kind in value.__mro__ if issubclass(kind, Exception)]
        return Opaque(" ".join(["exception", *names]), text)
    return Opaque("coroutine" if isinstance(value, CoroutineType) else "object", text)


_OPERATIONS: dict[str, Callable[..., object]] = {
    "name": _named,
    "call": lambda function, args, kwargs: function(*args, **kwargs),
    "await": _awaited,
    "instancecheck": lambda kind, value: isinstance(value, kind),
    "enter": lambda manager: manager.__enter__(),
    "exit": lambda manager: manager.__exit__(None, None, None),
    **{each.__name__: each for each in (getattr, setattr, iter, next, len, bool, str, repr, hash)},
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem")},
    **{name: getattr(operator, name) for name in ("eq", "lt", "le", "add", "sub", "mul")},
}
