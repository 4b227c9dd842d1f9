"""Which calls need a person's approval, and who is asked for it."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Collection, Iterable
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


def matches(patterns: Iterable[str], names: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


class Consent:
    def __init__(self, ask: Iterable[str], allow: Iterable[str], approve: Approve | None) -> None:
        if approve is not None and (not callable(approve) or is_async(approve)):
            raise TypeError(f"approve must be a plain function, not {approve!r}")
        self.ask, self.allow = (
            [each] if isinstance(each, str) else list(each) for each in (ask, allow)
        )
        self._approve = approve

    def need(self, names: Collection[str], hints: ToolAnnotations | None) -> Need:
        """`names` are the ways to spell one tool."""
        if matches(self.allow, names):
            return Need.IF_POSSIBLE if matches(self.ask, names) else Need.NONE
        return Need.ALWAYS if matches(self.ask, names) or is_destructive(hints) else Need.NONE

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
