"""What all of a server's routes share."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stepbox._host.named.registry import Registry
from stepbox._host.pool import Pool, engines_of, names_of
from stepbox._host.programs import SessionGroup
from stepbox._model.ceilings import Ceilings
from stepbox._model.errors import UnavailableError
from stepbox._model.result import Result

log = logging.getLogger("stepbox.server")

STOPPING = "the server is shutting down, and starts nothing new. Try again."
# In seconds, from a small step to the default of Limits.total_timeout.
_BUCKETS = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 60, 180, 600, 1800)


@dataclass(frozen=True)
class Settings:
    token: str | None
    is_loopback: bool
    max_sessions: int
    max_request: int
    jobs: int
    idle_timeout: float | None


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.sessions = Gauge("stepbox_sessions", "Open sessions of clients", registry=registry)
        self.named = Gauge("stepbox_named_sessions", "Live named sessions", registry=registry)
        self.queued = Gauge("stepbox_queued", "Programs waiting for a job", registry=registry)
        self.refusals = Counter(
            "stepbox_refusals", "Requests that were refused", ["reason"], registry=registry
        )
        self._steps = Counter(
            "stepbox_steps", "Steps and programs, by ending", ["route", "ending"], registry=registry
        )
        self._seconds = Histogram(
            "stepbox_step_seconds", "Their wall time", buckets=_BUCKETS, registry=registry
        )
        self.queue_seconds = Histogram(
            "stepbox_queue_seconds", "Waits for a job", buckets=_BUCKETS, registry=registry
        )
        self.restarts = Counter(
            "stepbox_restarts", "Slow programs that made way for quicker ones", registry=registry
        )

    def count_step(self, route: str, result: Result) -> None:
        self._steps.labels(route, result.error.kind if result.error else "ok").inc()
        self._seconds.observe(result.usage.wall_time)


class Service:
    """Its attributes change only on the event loop."""

    def __init__(
        self,
        pool: Pool,
        ceilings: Ceilings,
        settings: Settings,
        mcp_tools: Mapping[str, Any] | None = None,
    ) -> None:
        self.mcp_tools = mcp_tools
        self.pool, self.ceilings, self.settings = pool, ceilings, settings
        self.engines, self.metrics = engines_of(pool), Metrics()
        names = names_of(pool)
        assert isinstance(names, Registry)
        self.names = names
        self.metrics.named.set_function(names.count)
        self.is_draining = self.is_past_drain = False
        self.requests_under_way = 0
        # Set under the lock of `Sessions`, by any thread.
        self.open_sessions = 0
        self.last_active = time.monotonic()

    def has_stopped(self, group: SessionGroup) -> bool:
        """Whether these sessions have been closed under whoever uses them."""
        return group.is_closed or self.is_past_drain

    def require_serving(self) -> None:
        if self.is_draining:
            raise UnavailableError(STOPPING)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Surrounds work that a drain waits for."""
        self.requests_under_way += 1
        try:
            yield
        finally:
            self.requests_under_way -= 1

    def note_refusal(self, reason: str, client: object) -> None:
        self.metrics.refusals.labels(reason).inc()
        log.warning("stepbox: refused a request from %r: %s", client, reason)
