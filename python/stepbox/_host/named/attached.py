"""The `Session` that a caller of `attach` gets."""

from __future__ import annotations

import _thread
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepbox._host.driver import Driver, HeldCheckpoints
from stepbox._host.named.named_session import FIXED_OPTIONS, logger
from stepbox._host.options import check_option_names, check_options, require_rollback
from stepbox._host.output import Listeners
from stepbox._host.pausing import storing
from stepbox._host.session import NOTEBOOK, Session
from stepbox._host.turns import Turn
from stepbox._model.errors import SandboxError, SessionLostError, UnavailableError
from stepbox._model.limits import Limits, overlay
from stepbox._model.policy import absolute_path
from stepbox._model.result import Result, StepError

if TYPE_CHECKING:
    from stepbox._engine.messages import History
    from stepbox._engine.protocol import Engine, Lease
    from stepbox._host.checkpoints import Checkpoint
    from stepbox._host.options import Tools
    from stepbox._host.pausing.paused_step import PausedStep
    from stepbox._host.values.converter import HostConverter

_GUEST = "stepbox._guest.tools.attaching"


@dataclass
class _Kept:
    """What cannot leave this process. It serves again if nobody else has attached in between."""

    id: str
    converter: HostConverter
    checkpoints: HeldCheckpoints
    tools: dict[str, Callable[..., Any]]
    are_tools_sure: bool
    paused: PausedStep | None
    paused_bytes: bytes | None
    steps: int

    def __bool__(self) -> bool:
        """Whether the session has anything to lose."""
        return self.steps > 0


class _Attachment:
    """The caller's driver, from taking a session up to letting go of it."""

    def __init__(self, lease: Lease, limits: Limits, listeners: Listeners) -> None:
        self._lease, self._kept, lease.kept = lease, lease.kept, None
        converter = None if self._kept is None else self._kept.converter
        self.driver = Driver(lease.pool, lease, limits, listeners, converter)
        self.driver.policy = lease.policy
        self.loss, self.is_open = "", True
        self.are_tools_sure = self._kept is None or self._kept.are_tools_sure
        # The paused step as the lease has it. None if that is not known.
        self._sent: bytes | None = b""
        self._closing = _thread.allocate_lock()

    def take_up(self, tools: dict[str, Any], variables: dict[str, Any]) -> bool:
        """False if the session has to be attached again."""
        driver, kept, lease = self.driver, self._kept, self._lease
        if kept is not None:
            driver.id, driver.checkpoints = kept.id, kept.checkpoints
            driver.checkpoints.engine = lease
            driver.toolbox.replace(kept.tools)
        is_strange = kept is None and lease.is_live
        if is_strange or tools != driver.toolbox.tools or not self.are_tools_sure:
            with self.changing_tools():
                driver.set_tools(tools)
        if is_strange:
            classes = [
                (each.__module__, each.__qualname__) for each in driver.converter.classes.known
            ]
            driver.call(f"{_GUEST}.change_host", (classes,), driver.limits, "setup", "host")
        self._give(variables)
        if (history := lease.take_up([*driver.checkpoints.ways_back])) is None:
            return False
        driver.steps, driver.load_notes = history.step, (history.step, history.unheard)
        self.loss = history.loss
        self._take_paused(history)
        return True

    @contextmanager
    def changing_tools(self) -> Iterator[None]:
        """A server may take tools whose reply is then lost."""
        self.are_tools_sure = False
        yield
        self.are_tools_sure = True

    def _give(self, variables: dict[str, Any]) -> None:
        """As in a load, the session's own variable wins over the caller's."""
        driver, names = self.driver, [*variables]
        if "final_answer" in names:
            raise ValueError("final_answer cannot be a variable: it is how a step ends")
        if names and self._lease.is_live:
            try:
                missing = driver.call(f"{_GUEST}.missing", (names,), driver.limits, "query", "")
            except StepError:  # The next step has a loss to report first.
                return
            names = [name for name in names if type(missing) is list and name in missing]
        if names:
            driver.set_variables({name: variables[name] for name in names})

    def _take_paused(self, history: History) -> None:
        driver, kept = self.driver, self._kept
        self._sent = history.paused
        if kept is not None and kept.paused_bytes == history.paused and not history.is_doubtful:
            driver.paused = kept.paused
        elif history.paused:
            try:
                driver.paused = storing.restore(history.paused, driver)
            except ValueError as fault:
                raise ValueError(f"the session's paused step is malformed ({fault})") from None
            if history.is_doubtful:  # Its call may have been made, so it never will be again.
                driver.paused.pending_call.state = "running"

    def forget_what_was_sent(self) -> None:
        self._sent = None if self._sent else self._sent

    def send_paused(self) -> None:
        """Hold the turn."""
        driver = self.driver
        with suppress(SandboxError):  # The server then doubts the step that it has.
            try:
                data = b"" if driver.paused is None else storing.store(driver.paused, driver)[0]
                if data != self._sent:
                    self._lease.keep_paused(data)
                self._sent = data
            except ValueError as fault:
                with suppress(ValueError):  # The lease has ended.
                    self._lease.keep_paused(None)
                    self._sent = b""
                    logger.warning("stepbox: a paused step cannot be stored: %r", str(fault))

    def close(self, is_whole: bool = True) -> None:
        """`is_whole` is false if the session has not been taken up."""
        driver = self.driver
        with self._closing:
            if not self.is_open:
                return
            self.is_open = False
            try:
                if is_whole and driver.turns.holder is None:
                    with driver.turns.lock():
                        self.send_paused()
                paused, sent, steps = driver.paused, self._sent, driver.steps
                if not is_whole and self._kept is not None:
                    paused, sent, steps = (
                        self._kept.paused,
                        self._kept.paused_bytes,
                        self._kept.steps,
                    )
                if is_whole or self._kept is not None:
                    held, driver.checkpoints = driver.checkpoints, HeldCheckpoints(self._lease)
                    converter, tools = driver.converter.fork(), driver.toolbox.tools
                    self._lease.kept = _Kept(
                        driver.id, converter, held, tools, self.are_tools_sure, paused, sent, steps
                    )
            finally:
                driver.close()


def _close_later(lease: Engine) -> None:
    """The collector may run on a thread that holds a lock which closing needs."""
    with suppress(RuntimeError):
        _thread.start_new_thread(lease.close, ())


class AttachedSession(Session):
    """A `Session` whose `close` lets go of it."""

    def __init__(self, attachment: _Attachment, stores_pause_at_once: bool) -> None:
        self._attachment, self._driver = attachment, attachment.driver
        self._stores_pause_at_once = stores_pause_at_once
        # Only the lease, since a tool may refer to its own session.
        self._finalizer = weakref.finalize(self, _close_later, self._driver.engine)
        self._finalizer.atexit = False

    def run(
        self, code: str, *, limits: Limits | None = None, stdin: str | bytes | None = None
    ) -> Result:
        with self._may_change_pause():
            return super().run(code, limits=limits, stdin=stdin)

    def resume(self, *, limits: Limits | None = None) -> Result:
        with self._may_change_pause():
            return super().resume(limits=limits)

    def set_tools(self, mapping: Tools, /) -> None:
        with self._attachment.changing_tools():
            super().set_tools(mapping)

    def reset(self) -> None:
        with self._may_change_pause():
            super().reset()

    def restore(self, checkpoint: Checkpoint, /) -> list[str]:
        tools = self._driver.toolbox.tools
        with self._may_change_pause(), self._attachment.changing_tools():
            warnings = super().restore(checkpoint)
            if self._driver.toolbox.tools != tools:  # The checkpoint has an earlier caller's.
                self.set_tools(tools)
        return warnings

    def close(self) -> None:
        """Let go of the session, which stays. A step that is running is cancelled."""
        self._finalizer.detach()
        self._attachment.close()

    @contextmanager
    def _may_change_pause(self) -> Iterator[None]:
        attachment, turns = self._attachment, self._turns
        if not attachment.is_open:
            raise ValueError("the session is closed")
        attachment.forget_what_was_sent()
        yield
        if self._stores_pause_at_once and attachment.is_open:
            with turns.lock(), Turn(turns):
                attachment.send_paused()


def loss_of(session: Session) -> str:
    """The warning of the next step's result that tells of lost variables, if it will have one."""
    return session._attachment.loss if isinstance(session, AttachedSession) else ""


def attach(
    hold: Callable[[dict[str, Any], float], Lease],
    options: dict[str, Any],
    wait: float,
    *,
    stores_pause_at_once: bool = True,
) -> Session:
    """`hold` takes the worker's options, as far as they were given, and what is left of `wait`."""
    check_option_names(options)
    options = check_options(**options)
    given = {n: options[n] for n in ("limits", *FIXED_OPTIONS) if options.get(n) is not None}
    require_rollback(given.get("rollback", True))
    if "workspace" in given:
        given["workspace"] = absolute_path("workspace", given["workspace"])
    listeners = Listeners(options.get("on_output"), options.get("on_display"))
    deadline = time.monotonic() + wait
    while True:
        lease = hold(given, max(deadline - time.monotonic(), 0.0))
        attachment = _Attachment(
            lease, overlay(lease.limits, given.get("limits", Limits())), listeners
        )
        attachment.driver.dialect = NOTEBOOK if options.get("notebook") else None
        try:
            if attachment.take_up(options["tools"] or {}, options["variables"] or {}):
                return AttachedSession(attachment, stores_pause_at_once)
        except BaseException as fault:
            attachment.close(is_whole=False)
            if not isinstance(fault, SessionLostError):
                raise
            if time.monotonic() > deadline:
                raise UnavailableError(f"the session could not be attached: {fault}") from None
        attachment.close(is_whole=False)
