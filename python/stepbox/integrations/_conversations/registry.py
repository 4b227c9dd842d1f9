"""One session for each conversation, for frameworks that never say when one is over."""

import asyncio
import atexit
import contextlib
import errno
import logging
import os
import queue
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable, Iterator, Mapping
from concurrent.futures import Future

from stepbox import AsyncSession, Session, StepError
from stepbox._host.extension import require_count
from stepbox.integrations._conversations.conversation import Conversation, Reply, Unavailable
from stepbox.integrations._conversations.nested_calls import NestedCalls
from stepbox.integrations._conversations.store import Slot, Store
from stepbox.integrations._session_factory import NamedTools, SessionFactory

IDLE_TIMEOUT = 1800.0
MAX_SESSIONS = 64
# How many conversations are remembered after their sessions, so that the model can be told.
_REMEMBERED = 10_000
_LONGEST_SLEEP = 3600.0

_logger = logging.getLogger("stepbox")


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


class Conversations:
    """Sessions by key. Each opens on first use, and its steps run in the order they were asked.

    A session closes when it has been idle for too long, when its `Run` is over, or to make room.
    With a `store` it is saved first, as it is when it pauses and when the program exits.
    """

    def __init__(
        self,
        factory: SessionFactory,
        idle_timeout: float | None,
        max_sessions: int,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(idle_timeout, bool) or not isinstance(idle_timeout, int | float | None):
            raise TypeError(f"idle_timeout must be seconds or None, not {idle_timeout!r}")
        if idle_timeout is not None and not idle_timeout > 0:
            raise ValueError(f"idle_timeout must be above 0, not {idle_timeout!r}")
        self._max_sessions = require_count("max_sessions", max_sessions)
        factory.check()
        self.factory = factory
        self._idle_timeout = float("inf") if idle_timeout is None else idle_timeout
        self._lock = threading.Lock()
        self._open: dict[Hashable, Conversation] = {}
        self._lost: OrderedDict[Hashable, str] = OrderedDict()
        # Wakes the sweeper. The garbage collector may do so in a thread that holds the lock.
        self._wake: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._is_sweeping = False
        self._store = None if store is None else Store(store)
        self._closing: weakref.WeakValueDictionary[Hashable, Conversation]
        self._closing = weakref.WeakValueDictionary()
        if self._store is not None:
            atexit.register(_close_at_exit, weakref.ref(self), os.getpid())

    def __contains__(self, key: Hashable) -> bool:
        with self._lock:
            return key in self._lost or self._has_session(key)

    def _slot(self, key: Hashable) -> Slot | None:
        return None if self._store is None else self._store.slot(key)

    def _has_session(self, key: Hashable) -> bool:
        if key in self._open:
            return True
        slot = self._slot(key)
        return slot is not None and (key in self._closing or slot.exists())

    def run(self, key: Hashable, code: str, calls: NestedCalls | None = None) -> Reply:
        asked_at = time.monotonic()
        with self._turn(key) as (conversation, session):
            resumes = conversation.begin_step(code, calls, asked_at)
            result = session.resume() if resumes else session.run(code)
            return conversation.end_step(result, calls, resumes)

    async def run_async(
        self,
        key: Hashable,
        code: str,
        tools: NamedTools | None = None,
        files: Mapping[str, str | bytes] | None = None,
        calls: NestedCalls | None = None,
    ) -> Reply:
        """`tools` join the factory's, in place of the last step's. `files` are written first."""
        asked_at = time.monotonic()
        async with self._turn_async(key, tools) as (conversation, session):
            code = code if calls is None else calls.code_to_run(code, conversation.pending)
            resumes = conversation.begin_step(code, calls, asked_at)
            for path, data in (files or {}).items():
                try:
                    await session.write_file(path, data)
                except OSError as fault:
                    raise ValueError(f"{path!r} cannot be written: {fault.strerror}") from fault
            if tools is not None:
                await session.set_tools({**self.factory.tools, **tools})
            try:
                result = await (session.resume() if resumes else session.run(code))
            except asyncio.CancelledError:
                # The session itself tells the next step if this one left anything behind.
                conversation.note = conversation.note or "An earlier call was cancelled."
                raise
            if session.pending is None:
                return conversation.end_step(result, calls, resumes)
            return await asyncio.to_thread(conversation.end_step, result, calls, resumes)

    def write_file(self, key: Hashable, path: str, data: str | bytes) -> None:
        with _original_errors(), self._turn(key) as (conversation, session):
            conversation.will_change()
            try:
                session.write_file(path, data)
            finally:
                if session.pending is not None:  # An outdated save's step cannot be resumed.
                    conversation.save()

    def read_file(self, key: Hashable, path: str) -> bytes:
        with self._lock:
            if not self._has_session(key):
                raise FileNotFoundError(errno.ENOENT, "The conversation has no session", path)
        with _original_errors(), self._turn(key) as (_, session):
            return session.read_file(path)

    async def reset(self, key: Hashable) -> str:
        """Reset a conversation's session. Returns the note that the next reply would have had."""
        async with self._turn_async(key) as (conversation, session):
            conversation.will_change()
            await session.reset()
            note, conversation.note = conversation.note, ""
            return note

    def close(self, key: Hashable | None = None) -> None:
        """Close one conversation's session for good, or all for now, with any running step."""
        with self._lock:
            keys = list(self._open) if key is None else [key] * (key in self._open)
            closing = [self._remove(each, "was closed") for each in keys]
            if key is None:
                closing += self._closing.values()
            elif not closing:
                closing.append(Conversation(self.factory, self._slot(key), self._closing.get(key)))
        self._wake.put(None)
        for conversation in closing:
            if key is None:
                _close_one_of_many(conversation)
            else:
                conversation.close(is_over=True)

    def rename(self, key: Hashable, new_key: Hashable) -> None:
        """Give another key to a conversation that has no call running, and save it."""
        self.forget(new_key)
        with self._lock:
            if (conversation := self._open.pop(key, None)) is None:
                return
            self._open[new_key], conversation.slot = conversation, self._slot(new_key)
        conversation.save()

    def forget(self, key: Hashable) -> None:
        """Close the session of a conversation that cannot come back."""
        self.close(key)
        with self._lock:
            self._lost.pop(key, None)

    @contextlib.contextmanager
    def _turn(self, key: Hashable) -> Iterator[tuple[Conversation, Session]]:
        with self._queue(key) as (conversation, earlier):
            earlier.result()
            yield conversation, conversation.open()

    @contextlib.asynccontextmanager
    async def _turn_async(
        self, key: Hashable, tools: NamedTools | None = None
    ) -> AsyncIterator[tuple[Conversation, AsyncSession]]:
        with self._queue(key) as (conversation, earlier):
            await asyncio.shield(asyncio.wrap_future(earlier))
            yield conversation, await conversation.open_async(tools)

    @contextlib.contextmanager
    def _queue(self, key: Hashable) -> Iterator[tuple[Conversation, Future[None]]]:
        """Join a conversation's queue of callers. The future is done when those ahead have left.

        A session serves its callers in no order, but a message's calls often build on each other.
        """
        turn: Future[None] = Future()
        with self._lock:
            conversation = self._open.get(key) or self._add(key)
            conversation.refuse_reentry()
            earlier, conversation.last_turn = conversation.last_turn, turn
            conversation.callers += 1
        try:
            yield conversation, earlier
        except (ValueError, StepError) as refusal:
            # The code is too long, say, or the session was closed meanwhile.
            raise Unavailable(f"The code did not run: {refusal}") from refusal
        finally:
            with self._lock:
                conversation.callers -= 1
                conversation.last_used = time.monotonic()
            # A caller that gave up while waiting must not let the next one overtake.
            earlier.add_done_callback(lambda _: turn.set_result(None))
            self._wake.put(None)

    def _add(self, key: Hashable) -> Conversation:
        if len(self._open) >= self._max_sessions:
            self._make_room()
        predecessor = self._closing.pop(key, None)
        conversation = self._open[key] = Conversation(self.factory, self._slot(key), predecessor)
        if (fate := self._lost.pop(key, None)) is not None:
            if conversation.slot is None:
                _logger.warning("stepbox: a conversation went on after its session %s.", fate)
            # This note is cleared if a saved session is loaded.
            conversation.note = (
                f"The session {fate}, so its variables and temporary files are gone. "
                "A new one has taken its place."
            )
        if isinstance(key, Run):
            conversation.owner_watch = weakref.ref(key.owner(), self._wake.put)
        if not self._is_sweeping:
            threading.Thread(target=self._sweep, name="stepbox-sweeper", daemon=True).start()
            self._is_sweeping = True
        return conversation

    def _idle(self) -> dict[Hashable, float]:
        return {key: each.last_used for key, each in self._open.items() if not each.callers}

    def _make_room(self) -> None:
        if not (idle := self._idle()):
            raise Unavailable(
                f"The code did not run: all sessions are busy (the limit is {self._max_sessions}). "
                "Try again shortly."
            )
        fate = f"was closed to make room for another (the limit is {self._max_sessions})"
        # The sweeper closes the session: removing a large workspace would stall an event loop.
        self._wake.put(self._remove(min(idle, key=idle.__getitem__), fate))

    def _remove(self, key: Hashable, fate: str) -> Conversation:
        if not _is_over(key):
            self._lost[key] = fate
            if len(self._lost) > _REMEMBERED:
                self._lost.popitem(last=False)
        conversation = self._open.pop(key)
        if conversation.slot is not None:
            self._closing[key] = conversation
        return conversation

    def _sweep(self) -> None:
        """The sweeper thread: closes sessions that are due, for as long as any are open."""
        expired = f"expired after {self._idle_timeout:g} s without a call"
        while True:
            with self._lock:
                if not self._open and self._wake.empty():
                    self._is_sweeping = False
                    return
                now, idle = time.monotonic(), self._idle()
                left = {key: used + self._idle_timeout - now for key, used in idle.items()}
                due = [key for key in left if left[key] <= 0 or _is_over(key)]
                closing: list[object] = [self._remove(key, expired) for key in due]
            if not closing:
                with contextlib.suppress(queue.Empty):
                    closing.append(self._wake.get(timeout=min([_LONGEST_SLEEP, *left.values()])))
            for conversation in closing:
                if isinstance(conversation, Conversation):
                    _close_one_of_many(conversation)


def _close_one_of_many(conversation: Conversation) -> None:
    try:
        conversation.close()
    except Exception as fault:
        _logger.warning("stepbox: a conversation could not be closed: %r", str(fault))


@contextlib.contextmanager
def _original_errors() -> Iterator[None]:
    """A program's own call gets the session's exception, and not the text for a model."""
    try:
        yield
    except Unavailable as refusal:
        raise refusal.__cause__ or refusal from None


def _is_over(key: Hashable) -> bool:
    return isinstance(key, Run) and key.owner() is None


def _close_at_exit(reference: weakref.ref[Conversations], pid: int) -> None:
    if (conversations := reference()) is not None and os.getpid() == pid:
        conversations.close()
