"""A list of MCP servers as a session's tools."""

from __future__ import annotations

import atexit
import builtins
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from stepbox.integrations._signatures.catalog import searchable
from stepbox.integrations._signatures.functions import python_names
from stepbox.integrations.mcp._upstream.consent import Approve, Consent
from stepbox.integrations.mcp._upstream.namespace import ServerNamespace, Shared
from stepbox.integrations.mcp._upstream.settings import Settings
from stepbox.integrations.mcp._upstream.transports import auth_for, token_folder

_TAKEN = {*dir(builtins), "display", "final_answer", "help", "search_tools"}


class Servers(Mapping[str, Callable[..., Any]]):
    """Tools for any number of sessions: a namespace for each server, `search_tools` and `help`.

    `settings` is a client's settings file, or what one holds. The servers start now, in the
    background. A call waits `timeout` seconds for its server to be ready, and as long for its
    answer. `ask` and `allow` are patterns such as "crm.delete_*", for the calls that need an
    approval and those that do not. `approve` gets such a call's name and arguments.
    """

    def __init__(
        self,
        settings: str | os.PathLike[str] | Mapping[str, Any],
        *,
        ask: Iterable[str] = (),
        allow: Iterable[str] = (),
        approve: Approve | None = None,
        timeout: float = 60.0,
    ) -> None:
        if isinstance(timeout, bool) or not isinstance(timeout, int | float):
            raise TypeError(f"timeout must be seconds, not {timeout!r}")
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be above 0 and finite, not {timeout!r}")
        read = Settings(settings)
        names = python_names(read.entries, _TAKEN)
        consent = Consent(ask, allow, approve, names)
        auths = {}
        for key, entry in read.entries.items():
            try:
                auths[key] = auth_for(entry)
            except (ValueError, OSError) as fault:
                raise ValueError(
                    f"OAuth cannot be set up for the server {key!r}: {fault}"
                ) from None
        tokens = [str(token_folder())] if any(auths.values()) else []
        shared = Shared(consent, timeout, [*read.files, *tokens])
        self._namespaces = {
            names[key]: ServerNamespace(names[key], key, entry, auths[key], shared)
            for key, entry in read.entries.items()
        }
        self._tools, self._pid = searchable(self._namespaces), os.getpid()
        atexit.register(self.close)

    def wait(self) -> dict[str, str]:
        """Waits up to `timeout` until all have started. Returns why, for each that has not."""
        starts = {name: each.submit(each.members()) for name, each in self._namespaces.items()}
        return {name: str(fault) for name, each in starts.items() if (fault := each.exception())}

    def close(self) -> None:
        """Ends the connections and the servers' processes, as the program's exit does."""
        atexit.unregister(self.close)
        if os.getpid() == self._pid:
            for closing in [each.submit(each.close()) for each in self._namespaces.values()]:
                closing.result()

    def __enter__(self) -> Servers:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)
