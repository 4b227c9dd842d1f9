"""All that the front knows of an engine. Only type checkers import this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from stepbox._engine import messages
from stepbox._engine.messages import Encoded, Event, Outcome, Progress, Request, SessionSettings
from stepbox._model.limits import Limits
from stepbox._model.policy import Policy, Protection
from stepbox._model.result import Error


class Codec(Protocol):
    """Values in the format of docs/reference/values.md.

    Handing over an Encoded uses it up, unless it is the body of a reply.
    """

    @property
    def Encoded(self) -> Callable[[bytes], messages.Encoded]: ...
    def encode(self, value: object, converter: object, /) -> messages.Encoded: ...
    def decode(self, encoded: messages.Encoded, converter: object, max_size: int, /) -> Any: ...


class Engine(Protocol):
    """One session's engine. One thread at a time starts a request and pulls its events."""

    def start(self, number: int, request: Request, /) -> Event:
        """Requests are numbered upwards from 1. Call `next` until an Outcome, or `abandon`."""

    def next(self) -> Event: ...
    def reply_then_next(self, ticket: int, body: Encoded, error: str | None, /) -> Event:
        """`body` is the tool's value, or with `error` the description of its exception."""

    def abandon(self) -> Outcome | None:
        """Cancel the request that is under way, if any. The next step's result tells of it."""

    def fork(self, disposable: bool = False) -> Engine | Error:
        """A `disposable` fork takes no checkpoints, and closing it puts the workspace back."""

    def fork_to_read(self) -> Engine | Error:
        """A fork to save the session from, with no checkpoints and none of the code's threads."""

    def continue_from(self, step: int, sources: dict[int, str], warnings: list[str], /) -> None:
        """Take up a saved session's history. The next step's result has the `warnings`."""

    def checkpoint(self) -> int | Error:
        """Numbers go upwards from 1. ValueError for one too many."""

    def restore(self, number: int, /) -> list[str] | Error:
        """Gives the warnings. ValueError for a checkpoint that is not held."""

    def reset(self) -> None: ...

    # The rest are for any thread.
    def discard(self, number: int, /) -> None:
        """Free a checkpoint, if it is held. A finalizer may call this."""

    def reply(self, ticket: int, body: Encoded, error: str | None, /) -> None: ...
    def cancel(self, number: int, /) -> None:
        """Stop that request if it is under way, or as it begins."""

    def mark_unseen(self, step: int, state: str, /) -> None:
        """That step's result has reached nobody, so the next one has to tell what it did."""

    def progress(self) -> Progress | None: ...
    def write_file(self, path: bytes, data: bytes, /) -> None:
        """A file call raises ValueError for a path's spelling, and OSError for all else."""

    def read_file(self, path: bytes, /) -> bytes: ...
    def list_files(self) -> list[bytes]: ...
    def workspace(self) -> str: ...
    def require_own(self) -> None:
        """Raise SandboxError in a fork of the process that opened the session."""

    def close(self) -> None: ...


class EnginePool(Protocol):
    @property
    def codec(self) -> Codec: ...
    @property
    def cores(self) -> int: ...
    @property
    def is_local(self) -> bool:
        """Whether its engines take open files."""

    def preload_judge(self) -> None:
        """Isolated tests are coming, which later workers may be made ready for."""

    def open(self, settings: SessionSettings, /) -> Engine: ...
    def protections(self) -> list[Protection]: ...
    def close(self) -> None: ...


class Lease(Engine, Protocol):
    """A named session's engine while one caller holds it. `close` lets go."""

    kept: Any
    """What this caller left here last time, unless another has attached since. Set it to leave."""

    @property
    def pool(self) -> EnginePool: ...
    @property
    def policy(self) -> Policy | None: ...
    @property
    def limits(self) -> Limits:
        """The worker's own, which hold where the caller gives none."""

    @property
    def is_live(self) -> bool:
        """False if the worker is new, and `take_up` is yet to fill it."""

    def take_up(self, checkpoints: list[int]) -> messages.History | None:
        """After the tools and variables. Frees all other checkpoints. None is to attach again."""

    def keep_paused(self, data: bytes | None, /) -> None:
        """Empty for no paused step, and None for one that cannot be stored. This saves."""


class Names(Protocol):
    """Named sessions, by their keys. `wait` is how many seconds another holder is waited for."""

    has_store: bool

    def attach(
        self,
        key: str,
        make: Callable[..., Any],
        options: dict[str, Any],
        wait: float,
        *,
        is_stored: bool = True,
    ) -> Lease:
        """`make` opens a session with `options`, where no server does that."""

    def has(self, key: str) -> bool: ...
    def delete(self, key: str, wait: float) -> None: ...
    def rename(self, key: str, new_key: str, wait: float) -> None: ...
    def close(self) -> None: ...
