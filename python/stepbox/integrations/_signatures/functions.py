"""A framework's tool as a Python function: the one mapping between its schema and a signature.

The signature that the model is shown is the one that binds a call, and the tool gets the arguments
under its schema's own names.
"""

from __future__ import annotations

import inspect
import keyword
import re
import textwrap
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from stepbox._host.extension import require_function, under_own_names

Tools = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]]


def by_name(tools: Tools | None) -> dict[str, Callable[..., Any]]:
    """A mapping as it is, and other tools under their own names."""
    if tools is None:
        return {}
    if isinstance(tools, Mapping):
        return {name: require_function(tool) for name, tool in tools.items()}
    return under_own_names(tools)


def as_functions(
    tools: Any,
    schema_name: Callable[[Any], str | None],
    convert: Callable[[str, Any], Callable[..., Any]],
    taken: Collection[str],
) -> dict[str, Callable[..., Any]]:
    """`by_name`, where `convert` takes each tool that has a `schema_name`, and its new name.

    A name that Python would make the same as another, or that is `taken`, gets a number.
    """
    if isinstance(tools, Mapping):
        return by_name(
            {
                name: tool if schema_name(tool) is None else convert(name, tool)
                for name, tool in tools.items()
            }
        )
    if isinstance(tools, str) or not isinstance(tools, Iterable) or schema_name(tools) is not None:
        return by_name(tools)  # `tools` is None, or a mistake that by_name reports.
    named = [(schema_name(tool), tool) for tool in tools]
    functions = by_name([tool for name, tool in named if name is None])
    theirs = [name for name, _ in named if name is not None]
    for name in theirs:
        if name in functions or theirs.count(name) > 1:
            raise ValueError(f"two tools are named {name!r}. Pass tools={{'name': tool}}.")
    names = python_names(theirs, {*taken, *functions})
    return by_name([tool if name is None else convert(names[name], tool) for name, tool in named])


def python_name(name: str) -> str:
    """The identifier for a name like `get-weather` or `from`."""
    # Python normalizes each identifier to NFKC.
    name = unicodedata.normalize("NFKC", name)
    if not name.isidentifier():
        name = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
    return name + "_" * (keyword.iskeyword(name) or name == "__debug__")


def python_names(names: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """A different identifier for each name, outside `taken`. One that needs no change gets none."""
    names = list(names)
    chosen = {name: name for name in names if python_name(name) == name and name not in taken}
    used = {*taken, *chosen}
    for name in names:
        if name in chosen:
            continue
        candidate, count = python_name(name), 1
        while candidate in used:
            count += 1
            candidate = f"{python_name(name)}_{count}"
        chosen[name] = candidate
        used.add(candidate)
    return chosen


@dataclass(frozen=True)
class Argument:
    """One entry of a tool's schema."""

    name: str
    annotation: Any
    is_required: bool
    """Whether the tool must be sent it. If it also has a default, the code may leave it out."""
    default: Any = ...
    description: str | None = None
    shown_as: str | None = None
    """A name for the code, where the schema has one beside the name that the tool takes."""

    @property
    def is_optional(self) -> bool:
        return not self.is_required or self.default is not ...


@dataclass(frozen=True)
class Schema:
    """Needs a docstring: Python 3.10 would make one, and fail on the default of `returns`."""

    arguments: Sequence[Argument]
    is_open: bool = False
    """Whether the tool also takes arguments that its schema does not name."""
    returns: Any = Parameter.empty


def as_function(
    name: str, description: str | None, schema: Schema, call: Callable[[dict[str, Any]], Any]
) -> Callable[..., Any]:
    """A function that gives `call` its arguments as the schema names them. Async if `call` is."""
    binder = _Binder(name, schema)

    def blocking(*args: Any, **kwargs: Any) -> Any:
        return call(binder.bind(args, kwargs))

    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        return await call(binder.bind(args, kwargs))

    function = awaitable if inspect.iscoroutinefunction(call) else blocking
    function.__name__ = function.__qualname__ = name
    function.__doc__ = _documentation(description, binder.arguments)
    function.__dict__["__signature__"] = binder.signature
    return function


class _Binder:
    def __init__(self, name: str, schema: Schema) -> None:
        self._name = name
        names = python_names(each.shown_as or each.name for each in schema.arguments)
        in_order = sorted(schema.arguments, key=lambda each: each.is_optional)
        self.arguments = {names[each.shown_as or each.name]: each for each in in_order}
        # The code may also use the schema's names, as in trips(**{"from": "Oslo"}).
        self._aliases = {
            each.name: shown
            for shown, each in self.arguments.items()
            if each.name not in self.arguments
        }
        parameters = [
            Parameter(
                shown,
                Parameter.POSITIONAL_OR_KEYWORD,
                annotation=each.annotation,
                default=each.default if each.is_optional else Parameter.empty,
            )
            for shown, each in self.arguments.items()
        ]
        self._rest = python_names(["kwargs"], self.arguments)["kwargs"]
        if schema.is_open:
            parameters.append(Parameter(self._rest, Parameter.VAR_KEYWORD))
        self.signature = inspect.Signature(parameters, return_annotation=schema.returns)
        self._needed = {shown for shown, each in self.arguments.items() if not each.is_optional}

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        keywords = {self._aliases.get(key, key): value for key, value in kwargs.items()}
        try:
            if len(keywords) < len(kwargs):
                raise TypeError("an argument was given twice, under two names")
            # The usual call needs none of the work of `bind`.
            is_plain = not args and self._needed <= keywords.keys() <= self.arguments.keys()
            bound = keywords if is_plain else self.signature.bind(*args, **keywords).arguments
        except TypeError as mistake:
            raise TypeError(f"{self._name}({', '.join(self.arguments)}): {mistake}") from None
        sent = {}
        for shown, argument in self.arguments.items():
            # The signature shows an unknown default as `...`, so passing `...` means leaving out.
            value = bound.get(shown, ...)
            if value is ... and argument.is_required:
                value = argument.default
            if value is not ...:
                sent[argument.name] = value
        return {**sent, **bound.get(self._rest, {})}


def _documentation(description: str | None, arguments: dict[str, Argument]) -> str:
    description = inspect.cleandoc(description or "")
    lines = [
        f"{shown}: {each.description.strip()}".replace("\n", "\n    ")
        for shown, each in arguments.items()
        if each.description and each.description.strip() not in description
    ]
    section = "Args:\n" + textwrap.indent("\n".join(lines), "    ")
    # With the first line alone at the margin, a docstring's other lines would lose their indent.
    return f"\n{description}\n\n{section}".rstrip() if lines else description
