"""What the modules that convert each family of types are made of.

Each has `reduce(value, room)`, which gives NotImplemented for a type that is not its own, and
`FORMATS`, by tag number or type name.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

Reduced = tuple[int | None, "Any"] | None

OBJECT = 27  # CBOR's tag for [type name, parts...].
NONE = type(None)

_LAZY = "Pass list(...) of it"
_ADVICE = {
    **dict.fromkeys(("generator", "map", "filter", "zip", "enumerate", "reversed"), _LAZY),
    "list_iterator": _LAZY,
    **dict.fromkeys(("function", "method", "type", "module"), "Pass a result or a name instead"),
    **dict.fromkeys(("TextIOWrapper", "BufferedReader"), "Pass its contents or its path"),
    **dict.fromkeys(("BytesIO", "StringIO"), "Pass its .getvalue()"),
    **dict.fromkeys(("Figure", "Axes"), "Show it with plt.show(), or save it and pass the bytes"),
    "Match": "Pass its .group() or .groups()",
    "coroutine": "Await it and pass the result",
    "Tensor": "Pass its .numpy()",
}
_ADVICE_BY_PACKAGE = {
    "sympy": "Pass str(...) of it, or float(...) of an expression with no symbols",
    "mpmath": "Pass str(...) or float(...) of it",
    "polars": "Pass its .to_pandas(), .to_dicts() or .to_list()",
    "pyarrow": "Pass its .to_pandas() or .to_pylist()",
}
_PLAIN = "Pass plain data instead: numbers, strings, lists, dicts, dataclasses, arrays, DataFrames"


def _advice(value: object) -> str:
    kind = type(value)
    if issubclass(kind, BaseException):
        return "Pass str(...) of it"
    package = str(kind.__module__).partition(".")[0]
    return _ADVICE.get(kind.__name__) or _ADVICE_BY_PACKAGE.get(package, _PLAIN)


class Uncopyable(Exception):
    """No format fits a value. Each side decides what to do instead."""

    def __init__(self, value: object, advice: str | None = None) -> None:
        name = type(value).__name__
        article = "an" if name[:1].lower() in "aeio" else "a"
        super().__init__(f"{article} '{name}' cannot be copied. {advice or _advice(value)}")


class Inconsistent(Exception):
    """Parts of the right types do not make a value. The message may be shown to the code."""

    def __init__(self, fault: str, subject: str | None = None) -> None:
        super().__init__(fault)
        self.subject = subject


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Inconsistent(fault)


def named(name: str, *parts: object) -> Reduced:
    return OBJECT, [name, *parts]


class Format:
    """How to make one type from untrusted parts.

    `build` runs only on parts of the given types, so it is never handed an endless range or a
    host's object where it expects a list. `weight` gives the bytes that the result takes beyond
    its parts. It runs on both sides, and before the parts are checked.
    """

    __slots__ = ("build", "types", "weight")

    def __init__(
        self,
        build: Callable[..., object],
        *types: type | tuple[type, ...],
        weight: int | Callable[..., int] = 0,
    ) -> None:
        self.build = build
        self.types = types
        self.weight = weight

    def accepts(self, parts: list[Any]) -> bool:
        return len(parts) == len(self.types) and all(map(isinstance, parts, self.types))


def all_are(kind: type, items: Any) -> bool:
    return set(map(type, items)) <= {kind}


def check_attribute_names(names: Any) -> None:
    require(all_are(str, names), "a field's name is not a string")
    dunders = any(name.startswith("__") and name.endswith("__") for name in names)
    require(not dunders, "a field has a special name, with two underscores at each end")
