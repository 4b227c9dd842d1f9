"""What all of a server's routes share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stepbox._host.pool import Pool, engines_of
from stepbox._model.result import Result
from stepbox._server.ceilings import Ceilings

log = logging.getLogger("stepbox.server")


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
        self.queued = Gauge("stepbox_queued", "Programs waiting for a job", registry=registry)
        self.refusals = Counter(
            "stepbox_refusals", "Requests that were refused", ["reason"], registry=registry
        )
        self._steps = Counter(
            "stepbox_steps", "Steps and programs, by ending", ["route", "ending"], registry=registry
        )
        self._seconds = Histogram("stepbox_step_seconds", "Their wall time", registry=registry)

    def count_step(self, route: str, result: Result) -> None:
        self._steps.labels(route, result.error.kind if result.error else "ok").inc()
        self._seconds.observe(result.usage.wall_time)


class Service:
    """Its attributes change only on the event loop."""

    def __init__(self, pool: Pool, ceilings: Ceilings, settings: Settings) -> None:
        self.pool, self.ceilings, self.settings = pool, ceilings, settings
        self.engines, self.metrics = engines_of(pool), Metrics()
        self.is_draining = False
        self.requests_under_way = 0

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
