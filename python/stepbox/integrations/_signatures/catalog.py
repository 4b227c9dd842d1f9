"""`search_tools` and `help`, by which the code finds functions that its prompt has no room for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from stepbox._host.extension import Help, Namespace, read_tool
from stepbox.integrations._signatures.functions import Tools, by_name, python_names
from stepbox.integrations._signatures.stubs import Functions, definitions

if TYPE_CHECKING:
    from stepbox.integrations._signatures.ranking import Ranking

MOST_SHOWN = 40
_MOST_RESULTS = 50
_LONGEST_SUMMARY = 100


def searchable(tools: Tools | None, taken: Collection[str] = ()) -> dict[str, Callable[..., Any]]:
    """`tools`, with `search_tools` and `help` if they are many or include MCP servers.

    Give the result both to the session and to `describe`, whose text then stays short. Where a
    tool or one of the names in `taken` is so called already, the new function gets a number.
    """
    own = {name: tool for name, tool in by_name(tools).items() if not isinstance(tool, Finder)}
    if len(own) <= MOST_SHOWN and not any(isinstance(tool, Namespace) for tool in own.values()):
        return own
    catalog, names = Catalog(own), python_names(["search_tools", "help"], {*own, *taken})
    search = {names["search_tools"]: Search(catalog)}
    return {**own, **search, names["help"]: _Help(Catalog({**own, **search}))}


def flattened(tools: Functions) -> tuple[dict[str, Callable[..., Any]], dict[str, str]]:
    """Every function under its name in the code, and what is to be said of each namespace."""
    functions: dict[str, Callable[..., Any]] = {}
    remarks = {}
    for name, tool in tools.items():
        if isinstance(tool, Namespace):
            remarks[name], members = tool.listing()
            functions |= {f"{name}.{key}": member for key, member in members.items()}
        else:
            functions[name] = tool
    return functions, remarks


class Catalog:
    def __init__(self, tools: Functions) -> None:
        self.tools = tools
        self._ranked: tuple[Functions, Ranking] | None = None

    def search(self, query: str, limit: int) -> str:
        functions, remarks = flattened(self.tools)
        exact = [name for name in functions if query.strip() in (name, name.rpartition(".")[2])]
        names = list(dict.fromkeys([*exact, *self._ranking(functions).best(query, limit)]))[:limit]
        found = definitions({name: functions[name] for name in names}, self.tools, is_brief=True)
        spaces = {name.partition(".")[0] for name in functions}
        unsearched = [f"# {name}: {text}" for name, text in remarks.items() if name not in spaces]
        return "\n".join([*unsearched, found or "No function matches. Try other words."])

    def _ranking(self, functions: Functions) -> Ranking:
        from stepbox.integrations._signatures.ranking import Ranking

        ranked = self._ranked
        if ranked is None or ranked[0] != functions:
            entries = ((name, _text_of(function)) for name, function in functions.items())
            ranked = self._ranked = functions, Ranking(entries)
        return ranked[1]

    def help(self, name: str) -> str:
        first = name.partition(".")[0]
        if isinstance(namespace := self.tools.get(first), Namespace):
            import asyncio

            # As a call of its own would, this waits until the namespace is ready.
            asyncio.run_coroutine_threadsafe(namespace.members(), namespace.loop).result()
        functions, remarks = flattened(
            {k: v for k, v in self.tools.items() if name == "" or k == first}
        )
        if name in functions:
            return definitions({name: functions[name]}, self.tools)
        if name and name not in remarks:
            raise AttributeError(f"no function is named {name[:200]!r}")
        lines = [f"{space}: {text}" if text else space for space, text in remarks.items()]
        lines += [_summary(key, each) for key, each in functions.items() if name or "." not in key]
        return "\n".join(lines)


def _text_of(function: Callable[..., Any]) -> str:
    description = read_tool(function)
    parameters = " ".join(name for name, *_ in description.get("parameters", ()))
    return f"{description['doc'] or ''}\n\n{parameters}"


def _summary(name: str, function: Callable[..., Any]) -> str:
    line = inspect.cleandoc(read_tool(function)["doc"] or "").partition("\n")[0]
    line = line if len(line) <= _LONGEST_SUMMARY else f"{line[:_LONGEST_SUMMARY]}..."
    return f"{name}: {line}" if line else name


class Finder:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog


class Search(Finder):
    """The typed signatures of the functions that best match some words, the best first."""

    def __call__(self, query: str, limit: int = 5) -> str:
        if not isinstance(query, str):
            raise TypeError(f"query must be a str, not {type(query).__name__}")
        if type(limit) is not int or not 1 <= limit <= _MOST_RESULTS:
            raise ValueError(f"limit must be a whole number from 1 to {_MOST_RESULTS}")
        return self.catalog.search(query, limit)


class _Help(Finder, Help):
    """All that is known of the function or the namespace of this name."""

    def __call__(self, name: str) -> str:
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, not {type(name).__name__}")
        return self.catalog.help(name)
