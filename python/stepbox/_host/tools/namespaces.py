"""Tools that the code gets in another form than a function. See stepbox._guest.tools.namespaces."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable, Coroutine, Mapping, Sequence
    from typing import Any

    Member = Callable[..., Coroutine[Any, Any, Any]]


class Namespace:
    """A tool whose attributes are async functions, which may come and go.

    The worker knows only its name. A call of `name.member` has None where a method has its handle.
    """

    loop: AbstractEventLoop
    """Where its members run."""
    private_paths: Sequence[str] = ()
    """Files and folders with its secrets. A session that can open one cannot have this tool."""

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a namespace cannot be called: call one of its functions")

    def member(self, name: str) -> Member:
        """Never waits or fails: what it returns does. The worker has chosen `name`."""
        raise NotImplementedError

    async def members(self) -> Mapping[str, Member]:
        raise NotImplementedError

    def listing(self) -> tuple[str, Mapping[str, Member]]:
        """What a prompt says of it, and the members that are known after a short wait at most."""
        raise NotImplementedError


class Help:
    """A tool that gives the text for `help`. The code may pass a tool itself, or its name."""

    def __call__(self, name: str) -> str:
        raise NotImplementedError
