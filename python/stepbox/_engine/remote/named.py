"""The Names and Lease that stand for a server's."""

from __future__ import annotations

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from stepbox._engine.remote.client import RemoteEngine, RemotePool
from stepbox._model.errors import UnavailableError

if TYPE_CHECKING:
    from stepbox._engine.messages import History
    from stepbox._model.limits import Limits
    from stepbox._model.policy import Policy

T = TypeVar("T")

# How many names keep their handles and checkpoints here while they are not attached.
_REMEMBERED = 1024
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class RemoteLease(RemoteEngine):
    def __init__(self, names: RemoteNames, key: str, options: dict[str, Any], wait: float) -> None:
        self._names, self._key, self.pool = names, key, names.pool
        self.kept: Any = None
        super().__init__(names.pool, "attach", key, options, names.caller, wait)
        self.policy: Policy | None = options.get("policy", names.pool.policy)
        self.limits: Limits = self.opened["limits"]
        self.is_live: bool = self.opened["is_live"]
        earlier = names.exchange(key, self)
        # A lease that is still there has lost its connection, and has left nothing yet.
        worker, kept = earlier if isinstance(earlier, tuple) else (None, None)
        self._was_known = isinstance(earlier, RemoteLease) or bool(kept)
        if self.opened["was_last_caller"] and worker == self.opened["worker"]:
            self.kept = kept

    def take_up(self, checkpoints: list[int]) -> History | None:
        history: History | None = self._call("take_up", checkpoints, self._was_known)
        return history

    def keep_paused(self, data: bytes | None, /) -> None:
        self._call("keep_paused", data)

    def close(self) -> None:
        if self.pool.is_own():
            kept, self.kept = self.kept, None
            self._names.leave(self._key, self, kept)
        super().close()


class RemoteNames:
    """Each call is tried again until its `wait` is over, so that it outlasts a restart."""

    def __init__(self, pool: RemotePool) -> None:
        self.pool, self.has_store = pool, pool.has_store
        self.caller = secrets.token_hex(16)
        self._lock = threading.Lock()
        # By key: the lease that holds it, or the last one's worker and what it has left.
        self._known: OrderedDict[str, object] = OrderedDict()

    def attach(
        self,
        key: str,
        make: object,
        options: dict[str, Any],
        wait: float,
        *,
        is_stored: bool = True,
    ) -> RemoteLease:
        if "workspace" in options:
            raise ValueError("a named session on a server has a workspace of its own")
        return _patiently(wait, lambda left: RemoteLease(self, key, options, left))

    def has(self, key: str) -> bool:
        return key in self._known or bool(self.pool.call("has", key))

    def delete(self, key: str, wait: float) -> None:
        _patiently(wait, lambda left: self.pool.call("delete", key, left))
        self.exchange(key, None)

    def rename(self, key: str, new_key: str, wait: float) -> None:
        _patiently(wait, lambda left: self.pool.call("rename", key, new_key, left))
        self.exchange(new_key, self.exchange(key, None))

    def exchange(self, key: str, new: object) -> object:
        with self._lock:
            old = self._known.pop(key, None)
            if new is not None:
                self._known[key] = new
                if len(self._known) > _REMEMBERED:
                    self._known.popitem(last=False)
            return old

    def leave(self, key: str, lease: RemoteLease, kept: object) -> None:
        with self._lock:
            if self._known.get(key) is lease:
                self._known[key] = lease.opened["worker"], kept
                if kept is None:
                    del self._known[key]

    def close(self) -> None:
        self._known = OrderedDict()


def _patiently(wait: float, action: Callable[[float], T]) -> T:
    deadline, pause = time.monotonic() + wait, _FIRST_PAUSE
    while True:
        try:
            return action(max(deadline - time.monotonic(), 0.0))
        except UnavailableError:
            if time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
