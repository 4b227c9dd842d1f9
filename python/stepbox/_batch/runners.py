"""Where rows run: on this machine, or on a Ray cluster."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from stepbox import Limits, Policy, Pool, SandboxError
from stepbox._batch.records import LOST, Outcome, not_run
from stepbox._batch.rows import Row
from stepbox._batch.running import run_row
from stepbox._batch.starting import StartingPool

_CONNECT_WAIT = 10.0


class Settings(NamedTuple):
    limits: Limits
    policy: Policy
    preload: list[str]
    jobs: int | None
    place: StartingPool | str
    """This machine's pool, or the address of a Ray cluster."""
    notebook: bool


class Runner(Protocol):
    jobs: int

    def run(self, row: Row) -> list[Outcome]:
        """From any thread."""

    def close(self) -> None:
        """Also ends the rows that are running."""


def start_runner(settings: Settings, rows: int | None) -> Runner:
    """With no more jobs than `rows`. It has opened a session, so wrong settings were refused."""
    place = settings.place
    cpus = _connect(place) if isinstance(place, str) else place.jobs
    jobs = settings.jobs or cpus
    jobs = max(jobs if rows is None else min(jobs, rows), 1)
    runner = (
        _OnRay(settings, jobs) if isinstance(place, str) else _Local(place.wait(), settings, jobs)
    )
    try:
        runner.run(Row(None, [], True, {}, []))
    except BaseException:
        runner.close()
        raise
    return runner


class _Local:
    def __init__(self, pool: Pool, settings: Settings, jobs: int) -> None:
        self._pool, self.jobs = pool, jobs
        self._terms = settings.limits, settings.policy, settings.notebook

    def run(self, row: Row) -> list[Outcome]:
        return run_row(self._pool, row, *self._terms)

    def close(self) -> None:
        self._pool.close()


class _OnRay:
    def __init__(self, settings: Settings, jobs: int) -> None:
        from stepbox.integrations.ray import Actors

        self.jobs, self._terms = jobs, (settings.limits, settings.policy, settings.notebook)
        self._actors = Actors(jobs, settings.policy, tuple(settings.preload), {})

    def run(self, row: Row) -> list[Outcome]:
        return self._actors.apply(
            run_row, row, *self._terms, if_lost=lambda why: [not_run(LOST, why)]
        )

    def close(self) -> None:
        self._actors.close()


def _connect(address: str) -> int:
    """Returns the cluster's CPUs."""
    import logging
    import socket

    try:
        import ray
    except ModuleNotFoundError:
        raise SandboxError("--ray needs stepbox's extra 'ray', which is not installed") from None

    host, _, port = address.removeprefix("ray://").rpartition(":")
    if address not in ("auto", "local") and not (host and port.isdecimal() and int(port) < 65536):
        raise ValueError(f"--ray takes HOST:PORT, ray://HOST:PORT, auto or local, not {address!r}")
    try:
        if host:
            # Ray would go on trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_WAIT).close()
        # The actors' log would repeat the results, across the progress bar.
        dashboard = False if address == "local" else None
        ray.init(
            address, log_to_driver=False, logging_level=logging.ERROR, include_dashboard=dashboard
        )
    except (OSError, RuntimeError, ImportError, ray.exceptions.RayError) as fault:
        raise SandboxError(f"cannot connect to Ray at {address}: {fault}") from None
    return int(ray.cluster_resources().get("CPU", 0))
