"""A pool whose sessions run on a server."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepbox._host.pool import Pool, pool_around
from stepbox._model.ceilings import Ceilings

if TYPE_CHECKING:
    from ssl import SSLContext


def connect(url: str, *, token: str | None = None, ssl: SSLContext | None = None) -> Pool:
    """The pool of the `stepbox serve` at `url`. Tools and `on_output` still run in this process.

    `ssl` is for an https server whose certificate this machine does not trust by default.
    """
    try:
        from stepbox._engine.remote.client import RemotePool
        from stepbox._engine.remote.connection import Address
        from stepbox._engine.remote.named import RemoteNames
    except ModuleNotFoundError as missing:
        if missing.name != "websockets":
            raise
        raise ImportError(
            "stepbox.connect needs the extra 'client' (websockets)", name=missing.name
        ) from None
    engines = RemotePool(Address(url, token, ssl))
    ceilings = Ceilings(engines.limits, engines.policy)
    return pool_around(engines, ceilings, engines.spare, lambda: RemoteNames(engines))
