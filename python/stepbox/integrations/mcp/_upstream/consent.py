"""Which calls need a person's approval, and who is asked for it."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from fnmatch import fnmatchcase
from typing import Any

from anyio.to_thread import run_sync
from mcp.types import ToolAnnotations

from stepbox._host.extension import is_async

Approve = Callable[[str, dict[str, Any]], bool]

# Set around a call whose MCP client can ask its user.
client_approval: ContextVar[Approve | None] = ContextVar("stepbox_client_approval", default=None)


class Need(enum.Enum):
    NONE = enum.auto()
    IF_POSSIBLE = enum.auto()
    ALWAYS = enum.auto()


def is_destructive(hints: ToolAnnotations | None) -> bool:
    """In the protocol, a tool that says it writes is destructive unless it says otherwise."""
    if hints is None or hints.read_only_hint:
        return False
    return (
        hints.read_only_hint is False if hints.destructive_hint is None else hints.destructive_hint
    )


class Pattern:
    """SERVER.TOOL, whose parts are matched apart: `db.*` says nothing of the server `db.prod`.

    `servers` has the code's name for each key of the settings.
    """

    def __init__(self, text: str, servers: Mapping[str, str]) -> None:
        if not isinstance(text, str):
            raise TypeError(f"a pattern must be a str, not {text!r}")
        self.text = text
        named = {name: name for name in servers.values()} | dict(servers)
        if starts := [each for each in named if text.startswith(f"{each}.")]:
            start = max(starts, key=len)
            self.servers, self._tool = {named[start]}, text[len(start) + 1 :]
            return
        server, has_dot, self._tool = text.partition(".")
        if not has_dot and text.startswith("*"):
            server, self._tool = "*", text
        self.servers = {name for each, name in named.items() if fnmatchcase(each, server)}
        # A misspelt pattern would guard nothing.
        if not (self._tool and (self.servers or server == "*")):
            raise ValueError(
                f"the pattern {text!r} must be SERVER.TOOL, for one of the servers that are on: "
                f"{', '.join(sorted(named))}"
            )

    def matches(self, server: str, spellings: Collection[str]) -> bool:
        return server in self.servers and any(fnmatchcase(each, self._tool) for each in spellings)


class Consent:
    def __init__(
        self,
        ask: Iterable[str],
        allow: Iterable[str],
        approve: Approve | None,
        servers: Mapping[str, str],
    ) -> None:
        if approve is not None and (not callable(approve) or is_async(approve)):
            raise TypeError(f"approve must be a plain function, not {approve!r}")
        self.ask, self.allow = (
            [Pattern(text, servers) for text in ([each] if isinstance(each, str) else each)]
            for each in (ask, allow)
        )
        self._approve = approve

    def need(self, server: str, spellings: Collection[str], hints: ToolAnnotations | None) -> Need:
        """`spellings` are one tool's names: the server's and the code's."""
        is_named = any(each.matches(server, spellings) for each in self.ask)
        if any(each.matches(server, spellings) for each in self.allow):
            return Need.IF_POSSIBLE if is_named else Need.NONE
        return Need.ALWAYS if is_named or is_destructive(hints) else Need.NONE

    async def require(self, name: str, arguments: dict[str, Any], need: Need) -> None:
        if self._approve is not None:
            # It may wait for a person, and what it does to the arguments is not to be sent.
            answer = await run_sync(
                self._approve, name, copy.deepcopy(arguments), abandon_on_cancel=True
            )
        elif (approve := client_approval.get()) is not None:
            answer = approve(name, arguments)
        elif need is Need.IF_POSSIBLE:
            return
        else:
            raise PermissionError(
                f"{name} was not called: it needs an approval, and nobody can be asked here. The "
                "operator can allow it."
            )
        if answer is not True:
            raise PermissionError(f"{name} was not called: it was not approved.")
