"""The named sessions of one process: who holds each, and when it is put away."""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from stepbox._host.named.lease import LocalLease
from stepbox._host.named.name_lock import POLL_PERIOD
from stepbox._host.named.named_session import DELETED, NamedSession, logger, store_faults
from stepbox._host.named.store import Slot, Store
from stepbox._host.session import Session
from stepbox._host.threads import DaemonThreads
from stepbox._model.errors import SandboxError, SessionLostError, UnavailableError

# How many lost sessions are remembered, so that their models can be told.
_REMEMBERED = 10_000
# Seconds between looks for another process that waits for a name, and for expired files.
_LOOK_PERIOD, _EXPIRY_PERIOD = 0.1, 60.0
# How many are saved at once. They are live beyond the bound meanwhile.
_SAVERS = 4
# Seconds in which another process hands over a name that nobody holds.
_HANDOVER = 0.5
_LOST_WITH_SERVER = "was lost with its server"


class _Entry:
    def __init__(self, key: str, named: NamedSession) -> None:
        self.key, self.named = key, named
        self.is_taken, self.is_ending = True, False
        self.lease: LocalLease | None = None
        # The thread that is about to give it a lease.
        self.taker: int | None = None


class Registry:
    """The `Names` of _engine/protocol.py. Any thread may use it.

    A session is put away, which is to save it if there is a store and then close it, when it has
    been idle for too long, to make room, when another process wants it, and at exit.
    """

    def __init__(self, store: Store | None, idle_timeout: float | None, most: int) -> None:
        self._store, self._most = store, most
        self.has_store = store is not None
        self._idle_timeout = math.inf if idle_timeout is None else idle_timeout
        self._changed = threading.Condition()
        self._entries: dict[str, _Entry] = {}
        self._lines: dict[str, list[object]] = {}
        self._fates: OrderedDict[str, str] = OrderedDict()
        self._refusal: tuple[type[Exception], str] | None = None
        self._closers = DaemonThreads("stepbox-saver", most=_SAVERS, idle_seconds=1)
        self._is_sweeping = self._saves_at_exit = False
        self._pid = os.getpid()
        self._expired_at = -math.inf
        if store is not None:
            with self._changed:
                self._start_sweeping()

    def attach(
        self,
        key: str,
        make: Callable[..., Session],
        options: dict[str, Any],
        wait: float,
        *,
        caller: str = "",
        is_stored: bool = True,
    ) -> LocalLease:
        deadline = time.monotonic() + wait
        while True:
            entry = self._take(key, deadline, is_stored)
            try:
                fate = self._prepare(entry.named, make, options, deadline)
            except BaseException:
                self._release(entry)
                raise
            if fate is None:
                break
            self._put_away(entry, fate)
        named = entry.named
        lease = LocalLease(named, caller, partial(self._release, entry))
        with self._changed:
            entry.lease, entry.taker, refusal = lease, None, self._refusal
            self._changed.notify_all()
        if refusal is not None:
            lease.close()
            raise refusal[0](refusal[1])
        return lease

    def _prepare(
        self,
        named: NamedSession,
        make: Callable[..., Session],
        options: dict[str, Any],
        deadline: float,
    ) -> str | None:
        """Returns why the live session will not do, if it will not."""
        if named.session is None:
            if named.slot is not None and self._store is not None:
                with store_faults():
                    self._lock(named.slot, deadline)
                    if not named.slot.exists():
                        self._store.admit_name()
            named.open(make, options)
            self._save_at_exit()
        elif named.driver.is_lost():
            return _LOST_WITH_SERVER
        elif other := named.other_option(options):
            if named.slot is None:
                raise ValueError(
                    f"the session is live with another {other}. Attach it with the same, or "
                    "delete it first."
                )
            named.save()
            if named.has_changed:
                raise SandboxError(f"the session could not be saved, so it keeps its {other}")
            return f"was given another {other}"
        return None

    def _lock(self, slot: Slot, deadline: float) -> None:
        deadline = max(deadline, time.monotonic() + _HANDOVER)
        if not slot.lock.acquire(lambda: time.monotonic() < deadline and not self._refusal):
            raise UnavailableError("another process holds the session. Try again later.")

    def _save_at_exit(self) -> None:
        """Once there is a session, so that this comes before what its pool does at exit."""
        if self.has_store and not self._saves_at_exit:
            self._saves_at_exit = True
            atexit.register(_put_away_at_exit, weakref.ref(self))

    def has(self, key: str) -> bool:
        """Whether it has a session, or had one that is lost."""
        with self._changed:
            if key in self._entries or self._fates.get(key, DELETED) != DELETED:
                return True
        return self._store is not None and self._store.slot(key).exists()

    def delete(self, key: str, wait: float) -> None:
        deadline = time.monotonic() + wait
        entry = self._take(key, deadline, is_stored=True, is_for_removal=True)
        try:
            if (slot := entry.named.slot) is not None and self._store is not None:
                with store_faults():
                    self._lock(slot, deadline)
                    slot.remove()
                self._store.note_change_of_size()
        except BaseException:
            self._release(entry)
            raise
        # A client that knew the session would otherwise take it for lost.
        entry.named.fate = DELETED if entry.named.caller else None
        self._remove(entry)

    def rename(self, key: str, new_key: str, wait: float) -> None:
        """Replaces any session of the new name, and saves this one under it."""
        deadline = time.monotonic() + wait
        old = self._take(key, deadline, is_stored=True, is_for_removal=True)
        new = None
        try:
            # A client whose reply was lost asks again.
            if not old.named.is_live and not (old.named.slot and old.named.slot.exists()):
                return
            self.delete(new_key, wait)
            new = self._take(new_key, deadline, is_stored=True, is_for_removal=True)
            with store_faults():
                for slot in filter(None, (old.named.slot, new.named.slot)):
                    self._lock(slot, deadline)
                if new.named.slot is not None:
                    new.named.slot.take_over(old.named.slot)
            old.named.slot, new.named.slot = new.named.slot, old.named.slot
            old.named, new.named = new.named, old.named
            new.named.save()
        finally:
            for entry in filter(None, (old, new)):
                self._release(entry)

    def _take(
        self, key: str, deadline: float, is_stored: bool, is_for_removal: bool = False
    ) -> _Entry:
        """Callers get their turns in order. One that removes the session ends its holder's."""
        if os.getpid() != self._pid:
            raise SandboxError("this pool belongs to the process that made it, and not to its fork")
        ticket = object()
        with self._changed:
            line = self._lines.setdefault(key, [])
            line.insert(0 if is_for_removal else len(line), ticket)
        try:
            while True:
                with self._changed:
                    step = self._try_to_take(key, is_stored, is_for_removal, line[0] is ticket)
                    if isinstance(step, _Entry):
                        step.taker = threading.get_ident()
                        return step
                    if step is None:
                        self._wait(key, deadline)
                        continue
                step()
        finally:
            with self._changed:
                line.remove(ticket)
                if line:
                    self._changed.notify_all()
                else:
                    del self._lines[key]

    def _try_to_take(
        self, key: str, is_stored: bool, is_for_removal: bool, is_first: bool
    ) -> _Entry | Callable[[], None] | None:
        """Or else something to do first, without the lock. None is to wait."""
        if self._refusal is not None:
            raise self._refusal[0](self._refusal[1])
        entry = self._entries.get(key)
        if not is_first:
            return None
        if entry is not None and not entry.is_taken:
            entry.is_taken = True
            return entry
        if entry is not None:
            if is_for_removal and (lease := entry.lease) is not None:
                entry.lease = None
                return partial(lease.end, SessionLostError, "the session has been deleted")
            return None
        staying = [each for each in self._entries.values() if not each.is_ending]
        if not is_for_removal and len(staying) >= self._most:
            if not (idle := [each for each in staying if not each.is_taken]):
                raise UnavailableError(
                    f"all sessions are busy (the limit is {self._most}). Try again shortly."
                )
            if len(self._entries) - len(staying) >= _SAVERS:
                return None
            oldest = min(idle, key=lambda each: each.named.last_used)
            fate = f"was closed to make room for another (the limit is {self._most})"
            self._put_away_later(oldest, fate)
        slot = self._store.slot(key) if self._store is not None and is_stored else None
        entry = self._entries[key] = _Entry(key, NamedSession(slot, self._fates.pop(key, None)))
        self._start_sweeping()
        return entry

    def _wait(self, key: str, deadline: float) -> None:
        """A save has bounds of its own, and is waited for."""
        entry, left = self._entries.get(key), deadline - time.monotonic()
        if entry is None or entry.is_ending or not entry.is_taken:
            left = 1
        elif left <= 0:
            raise UnavailableError("another caller holds the session. Try again later.")
        self._changed.wait(min(left, 1))

    def _release(self, entry: _Entry) -> None:
        named = entry.named
        if not named.is_live:
            return self._remove(entry)
        if named.slot is not None:
            named.slot.note_use()
        is_wanted = named.slot is not None and named.slot.lock.is_wanted()
        with self._changed:
            entry.lease = entry.taker = None
            entry.is_taken = entry.is_ending = is_wanted or named.is_leaving_server
            self._changed.notify_all()
        if named.is_leaving_server or is_wanted:
            self._put_away(entry, _LOST_WITH_SERVER)

    def _put_away(self, entry: _Entry, fate: str) -> None:
        named = entry.named
        entry.is_ending = True
        try:
            if named.slot is None:
                named.fate = fate if named.has_changed or named.loss else None
            else:
                named.save()
        finally:
            self._remove(entry)

    def _remove(self, entry: _Entry) -> None:
        named = entry.named
        try:
            named.close()
        except Exception as fault:
            logger.warning("stepbox: a named session could not be closed: %r", str(fault))
        finally:
            if named.slot is not None:
                is_wanted = named.slot.lock.is_wanted()
                named.slot.lock.release()
                if is_wanted:  # The other process gets it before any caller here.
                    time.sleep(2 * POLL_PERIOD)
            with self._changed:
                del self._entries[entry.key]
                if named.fate is not None:
                    self._fates[entry.key] = named.fate
                    if len(self._fates) > _REMEMBERED:
                        self._fates.popitem(last=False)
                self._changed.notify_all()

    def put_away_all(self) -> None:
        """Ends the holders' turns, with any steps. It works at exit, and in a signal's handler."""
        if os.getpid() != self._pid:
            return
        with self._changed:
            waiting = list(self._entries.values())
        for lease in [each.lease for each in waiting]:
            if lease is not None:
                self._end(lease)
        with self._changed:
            for entry in [each for each in self._entries.values() if not each.is_taken]:
                self._put_away_later(entry, "was closed")
        for entry in waiting:
            while action := self._next_to_end(entry):
                action()

    def _end(self, lease: LocalLease) -> None:
        if self._refusal is not None and self._refusal[0] is UnavailableError:
            lease.end(SessionLostError, "the server has stopped. Attach the session again.")
        lease.close()

    def _next_to_end(self, entry: _Entry) -> Callable[[], None] | None:
        with self._changed:
            while self._entries.get(entry.key) is entry and entry.taker != threading.get_ident():
                if (lease := entry.lease) is not None:
                    entry.lease = None
                    return partial(self._end, lease)
                if not entry.is_taken:
                    entry.is_taken = entry.is_ending = True
                    return partial(self._put_away, entry, "was closed")
                self._changed.wait(1)
        return None

    def drain(self, reason: str) -> None:
        """Nothing more is attached, and each session is put away as soon as it is let go."""
        with self._changed:
            self._refusal, self._idle_timeout = (UnavailableError, reason), 0
            self._changed.notify_all()

    def close(self) -> None:
        if os.getpid() == self._pid:
            with self._changed:
                self._refusal = self._refusal or (ValueError, "the pool is closed")
                self._changed.notify_all()
            self.put_away_all()

    def count(self) -> int:
        return len(self._entries)

    def _start_sweeping(self) -> None:
        if not self._is_sweeping:
            threading.Thread(target=self._sweep, name="stepbox-sweeper", daemon=True).start()
            self._is_sweeping = True

    def _sweep(self) -> None:
        """The sweeper thread, which lasts while there are sessions, or files that may expire."""
        store = self._store
        while True:
            if store and store.expiry:
                self._expire_files(store, store.expiry)
            with self._changed:
                entries = [each for each in self._entries.values() if not each.is_taken]
            wanted = [e for e in entries if e.named.slot and e.named.slot.lock.is_wanted()]
            with self._changed:
                if not self._entries and not (store and store.expiry and not self._refusal):
                    self._is_sweeping = False
                    return
                fate = f"expired after {self._idle_timeout:g} s without a call"
                now, sleep = time.monotonic(), _LOOK_PERIOD if store else 3600.0
                for entry in [each for each in self._entries.values() if not each.is_taken]:
                    left = entry.named.last_used + self._idle_timeout - now
                    if left <= 0 or entry in wanted:
                        self._put_away_later(entry, fate)
                    else:
                        sleep = min(sleep, left)
                self._changed.wait(sleep)

    def _put_away_later(self, entry: _Entry, fate: str) -> None:
        with suppress(RuntimeError):  # No thread can start, as at exit.
            self._closers.submit(partial(self._put_away, entry, fate))
            entry.is_taken = entry.is_ending = True

    def _expire_files(self, store: Store, expiry: float) -> None:
        if time.monotonic() > self._expired_at + min(expiry / 2, _EXPIRY_PERIOD):
            self._expired_at = time.monotonic()
            try:
                store.expire()
            except OSError as fault:
                logger.warning("stepbox: old sessions could not be removed: %r", str(fault))


def _put_away_at_exit(reference: weakref.ref[Registry]) -> None:
    if (registry := reference()) is not None:
        registry.put_away_all()
