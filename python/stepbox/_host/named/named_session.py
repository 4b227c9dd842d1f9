"""One name in this process: its worker, its place in the store, and what lies between the two."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stepbox._engine.messages import History
from stepbox._host.driver import Driver
from stepbox._host.named.store import Slot
from stepbox._host.saving.load import load_into
from stepbox._host.session import Session, driver_of
from stepbox._model.errors import SandboxError
from stepbox._model.limits import Limits
from stepbox._model.saving import DamagedFileError

logger = logging.getLogger("stepbox.named")

# These cannot change under a running worker.
FIXED_OPTIONS = ("policy", "rollback", "workspace")
# These also hold between steps and in a save, so a caller can only lower them for its own steps.
_WORKER_LIMITS = ("memory", "disk", "value_size", "threads", "processes", "checkpoints")
# The fate that a model need not hear of.
DELETED = "was deleted"
_OUTDATED = (
    "The session has been restored from an earlier save. What later calls did to its variables "
    "and files is gone, but their tool calls are not undone."
)
_GONE = (
    "The session {}, so its variables and temporary files are gone. A new one has taken its place."
)


@contextmanager
def store_faults() -> Iterator[None]:
    """An OSError would pass for one of the workspace's."""
    try:
        yield
    except OSError as fault:
        raise SandboxError(f"the store cannot be used: {fault.strerror}") from fault


class NamedSession:
    """Only whoever has taken it from the registry uses it."""

    def __init__(self, slot: Slot | None, fate: str | None) -> None:
        self.slot, self.fate = slot, fate
        """`fate` is what became of the last session of this name, if that is lost."""
        self.session: Session | None = None
        self.last_used = time.monotonic()
        self.is_live = self.has_changed = self.is_leaving_server = False
        # Its background jobs may have written files since its last save.
        self.may_change_unasked = False
        # Whether the paused step may have gone on, and whether it could not be kept at all.
        self.is_pause_doubtful = self.is_pause_missing = False
        self.id = os.urandom(8).hex()
        # The last caller, and what it has left for its next time.
        self.caller, self.kept = "", object()
        self.checkpoints: dict[int, tuple[int, tuple[int, list[str]]]] = {}
        self._options: dict[str, Any] = {}
        self.loss = ""

    @property
    def driver(self) -> Driver:
        assert self.session is not None
        return driver_of(self.session)

    def open(self, make: Callable[..., Session], options: dict[str, Any]) -> None:
        self.session, self.kept = make(**options), None
        self._options = {"rollback": True, "workspace": None, **options}
        self._options["policy"] = self.driver.policy

    def other_option(self, options: dict[str, Any]) -> str | None:
        """The first of these that the worker cannot take on."""
        for name in FIXED_OPTIONS:
            if name in options and options[name] != self._options[name]:
                return name
        for name, asked in options.get("limits", Limits())._given.items():
            most = getattr(self.driver.limits, name)
            if name in _WORKER_LIMITS and most is not None and (asked is None or asked > most):
                return f"Limits.{name}"
        return None

    @property
    def worker_limits(self) -> Limits:
        """Those that hold for a caller who leaves them out."""
        given = self.driver.limits._given
        return Limits(**{name: given[name] for name in _WORKER_LIMITS if name in given})

    def history(self, was_known: bool) -> History | None:
        """Loads it, if it is not live. None if a damaged file has spoiled the worker."""
        driver, slot = self.driver, self.slot
        if not self.is_live:
            with store_faults():
                if slot is None or not slot.path.exists():
                    was_lost = was_known and self.fate != DELETED
                    self._start_anew(was_lost if slot is None else slot.is_marked())
                elif not self._load(slot):
                    return None
            self.is_live, self.fate = True, None
        loaded_at, notes = driver.load_notes
        unheard = notes if loaded_at == driver.steps else []
        loss = self.loss if self.loss in unheard else ""
        return History(driver.steps, driver.paused_bytes, self.is_pause_doubtful, unheard, loss)

    def _start_anew(self, had_session: bool) -> None:
        known_fate = None if self.fate == DELETED else self.fate
        if known_fate is None and not had_session:
            return
        fate = known_fate or "has expired, or was lost before it could be saved"
        logger.warning("stepbox: a conversation went on after its session %s.", fate)
        self.loss = _GONE.format(fate)
        self.driver.engine.continue_from(0, {}, [self.loss])
        self.driver.load_notes = (0, [self.loss])

    def _load(self, slot: Slot) -> bool:
        self.loss = _OUTDATED if slot.is_marked() else ""
        notes = [self.loss] if self.loss else []
        try:
            load_into(self.driver, str(slot.path), self._options["workspace"], notes)
        except DamagedFileError as fault:
            logger.warning("stepbox: a named session starts again: %r", str(fault))
            slot.set_aside()
            self.fate = "was saved in a file that could not be loaded"
            return False
        except Exception as fault:
            logger.warning("stepbox: a named session cannot be loaded for now: %r", str(fault))
            raise
        if self.loss:
            logger.warning("stepbox: a named session has come back from an earlier save.")
        self.is_pause_doubtful = bool(self.loss and self.driver.paused_bytes)
        return True

    def will_change(self) -> None:
        """The store knows first, so that no crash can hide the change."""
        if self.is_live and not self.has_changed:
            if self.slot is not None:
                with store_faults():
                    self.slot.mark()
            self.has_changed = True

    def set_paused(self, data: bytes | None) -> None:
        self.driver.paused_bytes = data or b""
        self.is_pause_doubtful, self.is_pause_missing = False, data is None

    def save(self) -> None:
        """A failure leaves the marker, and so is told when the session comes back."""
        if self.slot is None or self.session is None:
            return
        if not (self.has_changed or self.may_change_unasked):
            return
        try:
            report = self.session.save(self.slot.path)
            if lost := [*report.lost, *report.lost_files]:
                logger.warning("stepbox: a named session was saved without %.1000r", lost)
            if not (self.is_pause_doubtful or self.is_pause_missing):
                self.slot.unmark()
            self.has_changed = False
            self.may_change_unasked = bool(self.driver.policy and self.driver.policy.shell)
        except Exception as fault:
            logger.warning("stepbox: a named session could not be saved: %r", str(fault))

    def close(self) -> None:
        if self.session is not None:
            with suppress(SandboxError):
                self.session.close()
