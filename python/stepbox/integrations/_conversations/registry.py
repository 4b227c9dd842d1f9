"""A named session for each conversation, for frameworks that never say when one is over."""

import _thread
import asyncio
import contextlib
import errno
import os
import secrets
import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial

from stepbox import (
    AsyncSession,
    SandboxError,
    Session,
    SessionLostError,
    StepError,
    UnavailableError,
)
from stepbox._host.extension import IDLE_TIMEOUT as IDLE_TIMEOUT
from stepbox._host.extension import (
    WAIT,
    async_session_around,
    attach,
    key_of,
    own_names,
    stored_names,
)
from stepbox.integrations._conversations.conversation import Conversation, Reply, Step, Unavailable
from stepbox.integrations._conversations.nested_calls import NestedCalls
from stepbox.integrations._session_factory import NamedTools, SessionFactory

MAX_SESSIONS = 64
# How many conversations are remembered between their calls, of those that need it.
_REMEMBERED = 10_000
# How often a step is taken to another server, when those before it were stopping.
_MOVES = 2
_CLOSED = (
    "The session was closed, so its variables and temporary files are gone. A new one has taken "
    "its place."
)


class Run:
    """The key of a conversation that lasts as long as `owner`, which need not be hashable.

    `part` tells apart the runs that have one owner.
    """

    def __init__(self, owner: object, part: str = "") -> None:
        self.owner = weakref.ref(owner)
        self._identity = (id(owner), part)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Run) or self._identity != other._identity:
            return False
        # A later run's owner may get the same id.
        return self is other or (self.owner() is not None and self.owner() is other.owner())


def _is_lasting(key: object) -> bool:
    """Whether another process would write the same key in the same way."""
    if type(key) is tuple:
        return all(map(_is_lasting, key))
    return type(key) in (str, bytes, int, uuid.UUID)


class Conversations:
    """Each call attaches its conversation's session. Calls run in the order they were asked.

    The sessions are the pool's own named ones if it has a store and `store` is not given.
    """

    def __init__(
        self,
        factory: SessionFactory,
        idle_timeout: float | None,
        max_sessions: int,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        self._own_names = own_names(store, idle_timeout, max_sessions)
        shared = stored_names(factory.pool) if store is None else None
        self._names = self._own_names if shared is None else shared
        self.has_store = self._names.has_store
        factory.check()
        self.factory = factory
        self._lock = threading.Lock()
        self._known: OrderedDict[Hashable, Conversation] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        """For a lasting key, this may ask a server."""
        with self._lock:
            if key in self._known:
                return True
        with _refusals():
            return _is_lasting(key) and self._names.has(key_of(key))

    def run(self, key: Hashable, code: str, calls: NestedCalls | None = None) -> Reply:
        step = Step(calls)
        with self._turn(key) as conversation:
            for moves in range(_MOVES + 1):
                with self._attach(conversation) as session, _unless_refused(moves < _MOVES):
                    resumes = step.begin(conversation, session, code)
                    result = session.resume() if resumes else session.run(code)
                    return step.end(conversation, session, result)
        raise AssertionError

    async def run_async(
        self,
        key: Hashable,
        code: str,
        tools: NamedTools | None = None,
        files: Mapping[str, str | bytes] | None = None,
        calls: NestedCalls | None = None,
    ) -> Reply:
        """`tools` join the factory's, in place of the last step's. `files` are written first."""
        step = Step(calls)

        async def run(conversation: Conversation, awaitable: AsyncSession) -> Reply:
            session = conversation.session
            assert session is not None
            source = code if calls is None else calls.code_to_run(code, session.pending)
            resumes = step.begin(conversation, session, source)
            for path, data in (files or {}).items():
                try:
                    await awaitable.write_file(path, data)
                except OSError as fault:
                    raise ValueError(f"{path!r} cannot be written: {fault.strerror}") from fault
            try:
                result = await (awaitable.resume() if resumes else awaitable.run(source))
            except asyncio.CancelledError:
                # The session itself tells the next step if this one left anything behind.
                conversation.note = conversation.note or "An earlier call was cancelled."
                raise
            return step.end(conversation, session, result)

        async with self._turn_async(key) as conversation:
            for moves in range(_MOVES + 1):
                async with self._attach_async(conversation, tools) as awaitable:
                    with _unless_refused(moves < _MOVES):
                        return await run(conversation, awaitable)
        raise AssertionError

    def write_file(self, key: Hashable, path: str, data: str | bytes) -> None:
        with _original_errors(), self._turn(key) as turn, self._attach(turn) as session:
            session.write_file(path, data)

    def read_file(self, key: Hashable, path: str) -> bytes:
        with _original_errors():
            if key not in self:
                raise FileNotFoundError(errno.ENOENT, "The conversation has no session", path)
            with self._turn(key) as conversation, self._attach(conversation) as session:
                return session.read_file(path)

    async def reset(self, key: Hashable) -> str:
        """Reset a conversation's session. Returns the note that the next reply would have had."""
        async with self._turn_async(key) as conversation:
            async with self._attach_async(conversation) as session:
                await session.reset()
            note, conversation.note = conversation.note, ""
            return note

    def close(self, key: Hashable | None = None) -> None:
        """Close one conversation's session for good, or all for now, with any running step."""
        if key is not None:
            with _original_errors():
                if key in self:
                    with self._queue(key, may_reenter=True) as (conversation, _):
                        self._names.delete(conversation.name, WAIT)
                        conversation.note = _CLOSED
            return
        with self._lock:
            known = list(self._known.items())
        for each, conversation in known:
            if (session := conversation.session) is not None:
                session.close()
            if not conversation.is_stored and self._names is not self._own_names:
                with contextlib.suppress(SandboxError, ValueError):  # The pool has gone first.
                    self.close(each)
        self._own_names.put_away_all()

    def rename(self, key: Hashable, new_key: Hashable) -> None:
        """Give a lasting key to a conversation that has no call running, and save it."""
        with self._lock:
            conversation = self._known.pop(key, None)
            self._known.pop(new_key, None)
        if conversation is not None:
            self._names.rename(conversation.name, key_of(new_key), WAIT)

    def forget(self, key: Hashable) -> None:
        """Close the session of a conversation that cannot come back."""
        with self._lock:
            conversation = self._known.pop(key, None)
        if conversation is not None or _is_lasting(key):
            with contextlib.suppress(SandboxError, ValueError):  # It is left to expire.
                self._names.delete(conversation.name if conversation else key_of(key), WAIT)

    def _attach(self, conversation: Conversation, tools: NamedTools | None = None) -> Session:
        factory = self.factory
        conversation.session = attach(
            partial(
                self._names.attach,
                conversation.name,
                factory.make,
                is_stored=conversation.is_stored,
            ),
            {**factory.options, "tools": {**factory.tools, **(tools or {})}},
            WAIT,
            # The framework first adds to the paused step, and the session is let go just after.
            stores_pause_at_once=False,
        )
        return conversation.session

    def _attach_async(
        self, conversation: Conversation, tools: NamedTools | None = None
    ) -> AsyncSession:
        return async_session_around(partial(self._attach, conversation, tools))

    @contextlib.contextmanager
    def _turn(self, key: Hashable) -> Iterator[Conversation]:
        with self._queue(key) as (conversation, earlier):
            earlier.result()
            yield conversation

    @contextlib.asynccontextmanager
    async def _turn_async(self, key: Hashable) -> AsyncIterator[Conversation]:
        with self._queue(key) as (conversation, earlier):
            await asyncio.shield(asyncio.wrap_future(earlier))
            yield conversation

    @contextlib.contextmanager
    def _queue(
        self, key: Hashable, may_reenter: bool = False
    ) -> Iterator[tuple[Conversation, Future[None]]]:
        """Join a conversation's queue of callers. The future is done when those ahead have left.

        They wait here without a bound or a thread, since a message's calls build on each other.
        """
        turn: Future[None] = Future()
        with self._lock:
            conversation = self._known.get(key) or self._add(key)
            self._known.move_to_end(key)
            if not may_reenter:
                conversation.refuse_reentry()
            earlier, conversation.last_turn = conversation.last_turn, turn
            conversation.callers += 1
        try:
            with _refusals():
                yield conversation, earlier
        finally:
            with self._lock:
                conversation.callers -= 1
                if not conversation.callers:
                    conversation.session = None
                    is_needed = conversation.note or not conversation.is_stored
                    if not is_needed and self._known.get(key) is conversation:
                        del self._known[key]
            # A caller that gave up while waiting must not let the next one overtake.
            earlier.add_done_callback(lambda _: turn.set_result(None))

    def _add(self, key: Hashable) -> Conversation:
        if len(self._known) >= _REMEMBERED:
            oldest = next((k for k, each in self._known.items() if not each.callers), key)
            self._known.pop(oldest, None)
        is_lasting = _is_lasting(key)
        name = key_of(key) if is_lasting else secrets.token_hex(32)
        conversation = self._known[key] = Conversation(name, is_lasting)
        if isinstance(key, Run):
            conversation.owner_watch = weakref.ref(key.owner(), partial(self._forget_later, key))
        return conversation

    def _forget_later(self, key: Run, _: object) -> None:
        """The collector may run on a thread that holds the lock."""
        with contextlib.suppress(RuntimeError):
            _thread.start_new_thread(self.forget, (key,))


@contextlib.contextmanager
def _unless_refused(may_move: bool) -> Iterator[None]:
    try:
        yield
    except UnavailableError:
        if not may_move:
            raise


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except SessionLostError as loss:
        raise Unavailable(
            "The session was lost during this call, so the code may have run in part or in whole, "
            "and its result is unknown. The next call goes on with what is left."
        ) from loss
    except (UnavailableError, ValueError, StepError) as refusal:
        # The code is too long, say, or the session was closed meanwhile.
        raise Unavailable(f"The code did not run: {refusal}") from refusal


@contextlib.contextmanager
def _original_errors() -> Iterator[None]:
    """A program's own call gets the session's exception, and not the text for a model."""
    try:
        yield
    except Unavailable as refusal:
        raise refusal.__cause__ or refusal from None
