"""The engine on this machine, and its default pools. Nothing else imports the native module."""

from __future__ import annotations

import _thread
import atexit
import os
import sys

import stepbox
from stepbox._model.errors import SandboxError
from stepbox._model.policy import Policy, pool_terms

try:
    from stepbox import _core
except ImportError as _missing:
    raise SandboxError(
        "this installation of stepbox has no engine of its own, which needs Linux. Run `stepbox "
        "serve` on a Linux machine or in a container, and take sessions from stepbox.connect(url)."
    ) from _missing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from stepbox._engine.messages import SessionSettings
    from stepbox._engine.protocol import Codec, Engine

_DEFAULT_POOL_EXPIRY = 60.0

has_pidfds = _core.has_pidfds


def _user_site() -> str:
    site = sys.modules.get("site")
    folder = getattr(site, "USER_SITE", None)
    return folder if folder in sys.path and isinstance(folder, str) else ""


def _require_grants(policy: Policy) -> None:
    for field, paths in (("read", policy.read), ("write", policy.write)):
        for path in paths:
            if not os.path.exists(path):
                raise ValueError(f"Policy.{field} grants {path!r}, which does not exist")


class LocalPool:
    """An EnginePool whose processes are on this machine. The native one reads its attributes."""

    codec: Codec = _core
    is_local = True

    def __init__(
        self,
        policy: Policy,
        *,
        python: str | None = None,
        preload: Sequence[str] = (),
        spare: int = 1,
        idle_expiry: float | None = None,
    ) -> None:
        if python is None and not sys.executable:
            raise SandboxError(
                "sys.executable is empty. Name an interpreter with Pool(python=...)."
            )
        _require_grants(policy)
        package = os.path.dirname(os.path.abspath(stepbox.__file__))
        self.keeper = os.path.join(os.path.dirname(os.path.abspath(_core.__file__)), "_keeper")
        self.python = python or sys.executable
        self.boot = [os.path.join(package, "_guest", "boot.py"), "" if python else _user_site()]
        self.policy, self.preload, self.spare = policy, preload, spare
        self.idle_expiry = idle_expiry
        native = self._native = _core.Pool(self)
        self.protections, self.has_expired = native.protections, native.has_expired
        self.close, self.preload_judge = native.close, native.preload_judge

    @property
    def cores(self) -> int:
        return len(os.sched_getaffinity(0))

    def open(self, settings: SessionSettings) -> Engine:
        _require_grants(settings.policy)
        if (path := settings.workspace) is not None:
            try:
                os.makedirs(path, exist_ok=True)
            except OSError as error:
                raise ValueError(f"{path!r} cannot be the workspace: {error.strerror}") from None
        engine = self._native.open(settings)
        if "greenlet" in sys.modules:
            from stepbox._engine import green

            return green.GreenEngine(engine) if green.is_patched() else engine
        return engine


class _DefaultPools:
    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        self._lock = _thread.allocate_lock()
        self._pools: dict[object, LocalPool] = {}

    def get(self, policy: Policy) -> LocalPool:
        # A pool keeps the time zone that it started with.
        key = (*pool_terms(policy).values(), os.environ.get("TZ"))
        if pool := self._pools.get(key):
            return pool
        with self._lock:
            if key not in self._pools:
                pools = {key: pool for key, pool in self._pools.items() if not pool.has_expired()}
                pools[key] = LocalPool(policy, idle_expiry=_DEFAULT_POOL_EXPIRY)
                self._pools = pools
            return self._pools[key]

    def close(self) -> None:
        pools, self._pools = self._pools, {}
        for pool in pools.values():
            pool.close()


default_pools = _DefaultPools()
os.register_at_fork(after_in_child=default_pools.start_afresh)
atexit.register(default_pools.close)
