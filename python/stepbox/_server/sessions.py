"""The sessions that clients hold, and the bounds on what they make the server keep."""

from __future__ import annotations

import contextlib
import os
import secrets
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from stepbox._engine.messages import SessionSettings
from stepbox._host.named.lease import LocalLease
from stepbox._host.named.store import require_key
from stepbox._host.options import require_rollback, require_wait
from stepbox._host.session import Session
from stepbox._model.errors import UnavailableError
from stepbox._model.limits import Limits
from stepbox._model.result import Error
from stepbox._server.service import Service

if TYPE_CHECKING:
    from stepbox._engine.protocol import Engine

T = TypeVar("T")

# What an entry costs beyond its bytes.
_ENTRY_SIZE = 4096
# Each session that joins a workspace may grow it by Limits.disk again.
_MOST_GUESTS = 32
# Seconds that one call may wait for a name. The client then calls again.
_LONGEST_WAIT = 60.0


def _bounded(wait: float) -> float:
    return min(require_wait(wait), _LONGEST_WAIT)


class Quota:
    """A bound on named things, each of which replaces the one before it of that name."""

    def __init__(self, most: int | None, complaint: str) -> None:
        self._most, self._complaint = most, complaint
        self._sizes: dict[int, int] = {}
        self._total = 0
        self._lock = threading.Lock()

    def charge(self, sizes: dict[str, int]) -> None:
        new = {hash(name): size + len(name) + _ENTRY_SIZE for name, size in sizes.items()}
        with self._lock:
            total = self._total + sum(size - self._sizes.get(key, 0) for key, size in new.items())
            if self._most is not None and total > self._most:
                raise ValueError(self._complaint.format(self._most))
            self._sizes.update(new)
            self._total = total

    def copy(self) -> Quota:
        other = Quota(self._most, self._complaint)
        other._sizes, other._total = dict(self._sizes), self._total
        return other


class HeldSession:
    """An engine, with the key to its workspace and the quota for its set-up."""

    def __init__(self, engine: Engine, workspace_key: str, setup: Quota) -> None:
        self.engine, self.workspace_key = engine, workspace_key
        self.setup = setup
        self.guests = [0]  # So far. Forks share the count with the key.


class Sessions:
    """Any thread may use this. All methods but `adopt` block."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._places = threading.BoundedSemaphore(service.settings.max_sessions)
        self._open: set[HeldSession] = set()
        # Forks that no connection holds yet, each with its parent.
        self._unadopted: dict[str, tuple[HeldSession, HeldSession]] = {}
        # The quota of each named session, which lasts from caller to caller.
        self._quotas: weakref.WeakKeyDictionary[object, Quota] = weakref.WeakKeyDictionary()

    def open(self, asked: SessionSettings, workspace_key: str | None) -> HeldSession:
        self._service.require_serving()
        ceilings = self._service.ceilings
        settings = SessionSettings(**vars(asked))
        settings.limits = ceilings.lower(asked.limits)[0]
        settings.policy = ceilings.narrow(asked.policy)
        host = None if asked.workspace is None else self._workspace_owner(workspace_key)
        settings.workspace = None if host is None else host.engine.workspace()
        engine = self._with_place(lambda: self._service.engines.open(settings))
        setup = self._new_quota()
        if host is None:
            return self._hold(HeldSession(engine, secrets.token_urlsafe(), setup))
        # Only the first owner's key opens the folder, since only it keeps the folder alive.
        guest = self._hold(HeldSession(engine, "", setup))
        if host not in self._open:  # It has closed meanwhile, and opening made its folder anew.
            self.close(guest)
            with contextlib.suppress(OSError):
                os.rmdir(engine.workspace())
            raise ValueError("the session whose workspace was to be shared is closed")
        return guest

    def _new_quota(self) -> Quota:
        return Quota(
            self._service.ceilings.limits.memory,
            "the variables and tools sent to this session would pass the server's memory limit of "
            "{:,} bytes",
        )

    def attach(self, key: str, asked: dict[str, Any], caller: str, wait: float) -> HeldSession:
        """The registry bounds named sessions, so they take none of the places here."""
        service = self._service
        if type(asked) is not dict or not asked.keys() <= {"limits", "policy", "rollback"}:
            raise TypeError("a named session's options are limits, policy and rollback")
        if type(caller) is not str or not 0 < len(caller) <= 64:
            raise TypeError("a caller is known by a text of up to 64 characters")
        require_rollback(asked.get("rollback", True))
        limits = asked.get("limits", Limits())
        lowered = service.ceilings.lower(limits)[0]
        # What the caller has left out must not count as asked for.
        options = {**asked, "limits": Limits(**{n: getattr(lowered, n) for n in limits._given})}
        if "policy" in asked:
            options["policy"] = service.ceilings.narrow(asked["policy"])

        def make(**given: Any) -> Session:
            given["limits"] = lowered
            return service.pool.session(**given)

        lease = service.names.attach(require_key(key), make, options, _bounded(wait), caller=caller)
        with self._lock:
            setup = self._quotas.setdefault(lease.named, self._new_quota())
        return self._hold(HeldSession(lease, "", setup))

    def has(self, key: str) -> bool:
        return self._service.names.has(require_key(key))

    def delete(self, key: str, wait: float) -> None:
        self._service.names.delete(require_key(key), _bounded(wait))

    def rename(self, key: str, new_key: str, wait: float) -> None:
        if key != new_key:
            self._service.names.rename(require_key(key), require_key(new_key), _bounded(wait))

    def fork(self, parent: HeldSession, disposable: object = False) -> str | Error:
        """The ticket with which a new connection adopts the fork."""
        self._service.require_serving()
        return self._fork(parent, lambda: parent.engine.fork(bool(disposable)))

    def fork_to_read(self, parent: HeldSession) -> str | Error:
        return self._fork(parent, parent.engine.fork_to_read)

    def continue_from(
        self, session: HeldSession, step: int, sources: dict[int, str], warnings: list[str]
    ) -> None:
        # Warnings add up until a step takes them, so each call is charged apart.
        size = sum(len(text) + 64 for text in (*sources.values(), *warnings))
        session.setup.charge({f"<history {secrets.token_hex(8)}>": size + 256})
        session.engine.continue_from(step, sources, warnings)

    def _fork(self, parent: HeldSession, make: Callable[[], Engine | Error]) -> str | Error:
        engine = self._with_place(make)
        if isinstance(engine, Error):
            self._places.release()
            return engine
        child = self._hold(HeldSession(engine, parent.workspace_key, parent.setup.copy()))
        child.guests = parent.guests
        ticket = secrets.token_urlsafe()
        with self._lock:
            self._unadopted[ticket] = (child, parent)
            is_orphan = parent not in self._open
        if is_orphan:
            self.close(parent)
        return ticket

    def adopt(self, ticket: str) -> HeldSession:
        with self._lock:
            if ticket not in self._unadopted:
                raise ValueError(
                    "there is no such fork. Behind a load balancer, a fork has to reach the server "
                    "that has its session."
                )
            return self._unadopted.pop(ticket)[0]

    def close(self, session: HeldSession) -> None:
        with self._lock:
            tickets = [key for key, (_, parent) in self._unadopted.items() if parent is session]
            closing = {session, *(self._unadopted.pop(key)[0] for key in tickets)} & self._open
            self._open -= closing
            self._service.open_sessions = len(self._open)
        for each in closing:
            try:
                each.engine.close()
            finally:
                if not isinstance(each.engine, LocalLease):
                    self._places.release()
                self._service.metrics.sessions.dec()

    def _workspace_owner(self, key: str | None) -> HeldSession:
        with self._lock:
            for session in self._open if key else ():
                if secrets.compare_digest(session.workspace_key, str(key)):
                    session.guests[0] += 1
                    if session.guests[0] > _MOST_GUESTS:
                        raise ValueError(
                            f"at most {_MOST_GUESTS} sessions can ever join a workspace"
                        )
                    return session
        raise ValueError(
            "on a server, workspace= can only be that of another open session of this pool. Copy "
            "files in with write_file."
        )

    def _with_place(self, make: Callable[[], T]) -> T:
        """Takes one of the server's places, which stays taken unless `make` raises."""
        if not self._places.acquire(blocking=False):
            self._service.metrics.refusals.labels("sessions").inc()
            raise UnavailableError(
                f"the server has all of its {self._service.settings.max_sessions} sessions open "
                "(stepbox serve --max-sessions). Close one, or try again later."
            )
        try:
            return make()
        except BaseException:
            self._places.release()
            raise

    def _hold(self, session: HeldSession) -> HeldSession:
        with self._lock:
            self._open.add(session)
            self._service.open_sessions = len(self._open)
        self._service.metrics.sessions.inc()
        return session
