"""Where rows run: on this machine, or on a Ray cluster."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from stepbox import Limits, Policy, SandboxError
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


class RowRunner(NamedTuple):
    jobs: int
    run: Callable[[Row], list[Outcome]]
    """Any thread may call it."""
    close: Callable[[], None]
    """It also ends the rows that are running."""


def start_runner(settings: Settings, rows: int | None) -> RowRunner:
    """The runner has at most `rows` jobs. It opens a session now, so wrong settings are refused."""
    place, terms = settings.place, (settings.limits, settings.policy, settings.notebook)
    cpus = _connect(place) if isinstance(place, str) else place.jobs
    jobs = settings.jobs or cpus
    jobs = max(jobs if rows is None else min(jobs, rows), 1)
    if isinstance(place, str):
        from stepbox.integrations.ray import Actors

        actors = Actors(jobs, settings.policy, tuple(settings.preload), {})
        apply = partial(actors.apply, run_row, if_lost=lambda why: [not_run(LOST, why)])
        runner = RowRunner(jobs, lambda row: apply(row, *terms), actors.close)
    else:
        pool = place.wait()
        runner = RowRunner(jobs, lambda row: run_row(pool, row, *terms), pool.close)
    try:
        runner.run(Row(None, [], True, {}, []))
    except BaseException:
        runner.close()
        raise
    return runner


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
