"""A session for asyncio programs."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Generator, Mapping
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from stepbox._engine import green
from stepbox._host.driver import Cancellation
from stepbox._host.options import check_option_names, check_options, require_rollback
from stepbox._host.output import Listeners
from stepbox._host.session import Session, driver_of
from stepbox._host.threads import DaemonThreads
from stepbox._host.tools.tasks import Tasks, awaiting_loop
from stepbox._model.limits import Limits
from stepbox._model.policy import Policy, Protection, require_policy
from stepbox._model.result import Result
from stepbox._model.saving import Pending, SaveReport

if TYPE_CHECKING:
    from stepbox._engine.messages import Rollback
    from stepbox._host.checkpoints import Checkpoint
    from stepbox._host.commands import CommandLine
    from stepbox._host.options import Tools
    from stepbox._host.output import DisplayCallback, OutputCallback

T = TypeVar("T")


def _fulfil(future: Future[T], action: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)


def _awaitable(future: Future[T]) -> asyncio.Future[T]:
    """Python 3.14 does not wake a loop for a thread that is only a greenlet of the loop's own."""
    loop, wrapped = asyncio.get_running_loop(), asyncio.wrap_future(future)
    if green.is_patched():
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(int))
    return wrapped


class _Done:
    """The outcome of a call that has had its effect, so that awaiting it is optional."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def _on_loop(function: Callable[..., object] | None) -> Callable[..., object] | None:
    """`function`, called on the loop that awaits the step."""
    if function is None:
        return None

    async def call(*arguments: object) -> None:
        outcome = function(*arguments)
        if inspect.isawaitable(outcome):
            await outcome

    return lambda *arguments: Tasks().wait_for(call(*arguments), None)


class AsyncSession:
    """`Session` with awaitable methods, which never block the event loop.

    Async tools and the callbacks run on the loop that awaits the step, and other tools on a thread
    of the session's. Cancelling a task cancels its step. The worker starts in the background:
    `async with`, or awaiting the session itself, waits for it and raises what went wrong.
    """

    __module__ = "stepbox"

    def __init__(
        self,
        *,
        tools: Tools | None = None,
        variables: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
        policy: Policy | None = None,
        workspace: str | os.PathLike[str] | None = None,
        rollback: Rollback = True,
        on_output: OutputCallback | None = None,
        notebook: bool = False,
        on_display: DisplayCallback | None = None,
    ) -> None:
        make = opener(
            Session,
            policy=None if policy is None else require_policy(policy),
            tools=tools,
            variables=variables,
            limits=limits,
            workspace=workspace,
            rollback=rollback,
            on_output=on_output,
            notebook=notebook,
            on_display=on_display,
        )
        self._start(make)

    def _start(self, make: Callable[[], Session]) -> None:
        # One thread makes the session's blocking calls, in the order in which they were asked.
        self._thread = DaemonThreads("stepbox", most=1)
        self._file_threads = DaemonThreads("stepbox-file", most=8, idle_seconds=1)
        self._end_thread = weakref.finalize(self, self._thread.close)
        self._opening = self._submit(make)
        self._closed = False

    def _submit(self, action: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._thread.submit(partial(_fulfil, future, action))
        self._last_submitted: Future[Any] = future
        return future

    async def run(
        self, code: str, *, limits: Limits | None = None, stdin: str | bytes | None = None
    ) -> Result:
        """Run one step, as `Session.run` does."""
        return await self._call(lambda session: session.run(code, limits=limits, stdin=stdin))

    async def exec(
        self,
        command: CommandLine,
        *,
        stdin: str | bytes | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        limits: Limits | None = None,
    ) -> Result:
        """Run a command, as `Session.exec` does."""
        return await self._call(
            lambda session: session.exec(command, stdin=stdin, cwd=cwd, env=env, limits=limits)
        )

    @property
    def pending(self) -> Pending | None:
        """The call in which a tool paused the last step. This waits if the worker is starting."""
        return self._opening.result().pending

    async def resume(self, *, limits: Limits | None = None) -> Result:
        """Run the paused step again, as `Session.resume` does."""
        return await self._call(lambda session: session.resume(limits=limits))

    async def save(self, path: str | os.PathLike[str]) -> SaveReport:
        """Write the session to one file, as `Session.save` does."""
        return await self._call(lambda session: session.save(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> AsyncSession:
        """As `Session.load`. Await the session, or use `async with`, to learn how it went."""
        if options.get("policy") is not None:
            require_policy(options["policy"])
        return async_session_around(opener(Session.load, path, **options), cls)

    async def set_variables(self, mapping: Mapping[str, Any], /) -> None:
        """Copy values into the session, beside its other variables."""
        await self._call(lambda session: session.set_variables(mapping))

    async def get_variable(self, name: str, /) -> Any:
        """A copy of a variable's value. KeyError if there is none."""
        return await self._call(lambda session: session.get_variable(name))

    async def set_tools(self, mapping: Tools, /) -> None:
        """Replace the session's tools."""
        await self._call(lambda session: session.set_tools(mapping))

    async def write_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        """Make or replace a file in the workspace, as `Session.write_file` does."""
        await self._call_out_of_turn(lambda session: session.write_file(path, data))

    async def read_file(self, path: str | os.PathLike[str]) -> bytes:
        """A file of the workspace, of up to `Limits.value_size`. No link leads this outside."""
        return await self._call_out_of_turn(lambda session: session.read_file(path))

    async def list_files(self) -> list[str]:
        """The relative paths of the workspace's regular files, sorted, without caches."""
        return await self._call_out_of_turn(Session.list_files)

    async def fork(self) -> AsyncSession:
        """A second session with a copy of the variables. The two share a workspace and trust."""
        forked = await self._call(Session.fork)
        return await async_session_around(lambda: forked)

    async def checkpoint(self) -> Checkpoint:
        """Keep the memory, the threads and the whole workspace, as `Session.checkpoint` does."""
        return await self._call(Session.checkpoint)

    async def restore(self, checkpoint: Checkpoint, /) -> list[str]:
        """Go back to a checkpoint of this session, as `Session.restore` does."""
        return await self._call(lambda session: session.restore(checkpoint))

    def cancel(self) -> Awaitable[None]:
        """Stop the step that is running, if any. It acts at once, awaited or not, on any thread."""
        if (session := self._opened()) is not None:
            session.cancel()
        return _Done()

    async def reset(self) -> None:
        """Start again with only the host's variables and tools. The workspace keeps its files."""
        await self._call(Session.reset)

    async def close(self) -> None:
        """End the session's processes, and remove its workspace if that is private."""
        await asyncio.shield(_awaitable(self._begin_closing()))

    def _begin_closing(self) -> Future[None]:
        self._closed = True
        # The session's own thread may be running a step. This one is no daemon, so it finishes.
        closing: Future[None] = Future()
        threading.Thread(None, _fulfil, "stepbox-close", [closing, self._close]).start()
        return closing

    @property
    def workspace(self) -> Path:
        """The code's working, home and temporary folder. This waits if the worker is starting."""
        return self._opening.result().workspace

    @property
    def protections(self) -> dict[str, Protection]:
        """What confinement does for this session. This waits if the worker is starting."""
        return self._opening.result().protections

    def __await__(self) -> Generator[Any, None, AsyncSession]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSession:
        opening = _awaitable(self._opening)
        opening.add_done_callback(lambda _: opening.cancelled() or opening.exception())
        try:
            await asyncio.shield(opening)
        except BaseException:
            closing = self._begin_closing()
            if self._opening.done():  # Otherwise it may wait for a name for long.
                await asyncio.shield(_awaitable(closing))
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _opened(self) -> Session | None:
        is_open = self._opening.done() and self._opening.exception() is None
        return self._opening.result() if is_open else None

    def _close(self) -> None:
        self._end_thread()
        if self._opening.exception() is None:
            self._opening.result().close()
            # A cancelled step holds the workspace until it has ended; a hung tool never does.
            if wait([self._last_submitted], timeout=1).done:
                self._thread.join(1)  # It holds its last caller's context until it ends.

    async def _call_out_of_turn(self, action: Callable[[Session], T]) -> T:
        """The session's own thread may be in a step that waits for the tool making this call."""
        future: Future[T] = Future()
        self._file_threads.submit(partial(_fulfil, future, lambda: action(self._opening.result())))
        return await _awaitable(future)

    async def _call(self, action: Callable[[Session], T]) -> T:
        if self._closed:
            raise ValueError("the session is closed")
        if (session := self._opened()) is not None:
            driver_of(session).turns.refuse_reentry()
        loop, cancellation = asyncio.get_running_loop(), Cancellation()

        def call() -> T:
            awaiting_loop.set(loop)
            session = self._opening.result()
            return cancellation.apply(driver_of(session), partial(action, session))

        future = self._submit(call)
        try:
            return await _awaitable(future)
        except asyncio.CancelledError:
            if not future.cancel():
                cancellation.cancel()
                # The mark is made before the session's next call, or now if this one has ended.
                future.add_done_callback(lambda _: cancellation.mark_unseen())
            raise


def opener(make: Callable[..., Session], /, *path: object, **options: Any) -> Callable[[], Session]:
    """Checks a session's options now, for a `make` that is called in the background."""
    check_option_names(options)
    require_rollback(options.get("rollback", True))
    listeners = Listeners(options.get("on_output"), options.get("on_display"))
    options |= {name: _on_loop(function) for name, function in vars(listeners).items()}
    return partial(make, *path, **check_options(**options))


def async_session_around(
    make: Callable[[], Session], kind: type[AsyncSession] = AsyncSession
) -> AsyncSession:
    """The public constructor cannot serve, since it opens a session in a default pool."""
    session = kind.__new__(kind)
    session._start(make)
    return session
