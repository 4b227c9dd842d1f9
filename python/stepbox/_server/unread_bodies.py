"""A refusal that closes its connection must wait for the body, or the client sees only a reset."""

import asyncio
import contextlib

from starlette.types import Receive

_PATIENCE = 5.0


async def discard(receive: Receive) -> None:
    async def to_end() -> None:
        while (await receive()).get("more_body"):
            pass

    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(to_end(), _PATIENCE)
