"""Programs on a Ray cluster, with one warm pool in each actor."""

from __future__ import annotations

import logging
import os
import pickle
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import lru_cache, partial
from typing import Any, TypeVar

from stepbox import Error, Opaque, Policy, Pool, Result, SandboxError, Verdict
from stepbox._host.extension import (
    Problem,
    SessionGroup,
    effective_policy,
    map_programs,
    names,
    require_count,
    source_bytes,
)

try:
    import ray
except ModuleNotFoundError as _missing:
    raise ModuleNotFoundError(
        "stepbox.integrations.ray needs the extra 'ray'", name=_missing.name
    ) from _missing

from ray.exceptions import RayError, RayTaskError

__all__ = ["RayPool"]

_T = TypeVar("_T")
_ATTEMPTS = 3
# Seconds without any actor until the log says so.
_PATIENCE = 30.0
_CLOSE_WAIT = 2.0

_log = logging.getLogger("stepbox")


class StepboxActor:
    """The name shows in Ray's dashboard and in process lists."""

    def start(self, policy: Policy, preload: tuple[str, ...]) -> None:
        # Ray would report an error in __init__ as the actor's death, so the pool starts here.
        pool = self._pool = Pool(policy=policy, preload=preload)
        context: Any = ray.get_runtime_context()
        cpus = context.get_assigned_resources().get("CPU") or 1
        jobs = max(int(len(os.sched_getaffinity(0)) / cpus), 1)
        self._lock = threading.Lock()
        # A job's `stop` may overtake its `apply`, so the latest groups are kept.
        self._group = lru_cache(64)(lambda job: SessionGroup(pool.session, jobs))

    def apply(self, job: bytes | None, function: Callable[..., _T], *arguments: object) -> _T:
        with self._lock:
            group = self._group(job)
        return function(group, *arguments)

    def stop(self, job: bytes) -> None:
        with self._lock:
            self._group(job).close()

    def ping(self) -> None:
        pass

    def close(self) -> None:
        self._pool.close()


class _Job:
    """Programs that can be ended together, on whichever actors they run."""

    def __init__(self) -> None:
        self.name, self.is_stopped = os.urandom(8), False


class RayPool:
    """Runs each program in a new session on one of `actors` actors (default: one for each CPU).

    Call `ray.init` first. `policy` and `preload` are those of `Pool`, and `actor_options` are
    Ray's. An actor that dies is replaced, and its program runs again. Any thread may use the pool.
    """

    def __init__(
        self,
        *,
        actors: int | None = None,
        policy: Policy | None = None,
        preload: Iterable[str] = (),
        actor_options: Mapping[str, Any] | None = None,
    ) -> None:
        if actors is not None:
            require_count("actors", actors)
        self._policy = effective_policy(policy, None)
        self._actors = Actors(actors, self._policy, names("preload", preload), actor_options or {})

    @property
    def actors(self) -> int:
        """How many programs can run at once."""
        return self._actors.count

    def run(self, code: str, **options: Any) -> Result:
        """Run one program in a new session, made with the options of `Session`."""
        source_bytes(code)
        return self._run(code, options, None)

    def map(self, programs: Iterable[str], **options: Any) -> Iterator[Result]:
        """As `Pool.map`: the results come in order, and `programs` may be endless."""
        job = _Job()
        stored = ray.put(options)  # They are sent once, since the variables may be large.
        run = partial(self._run, options=stored, job=job)
        return map_programs(run, programs, self.actors, partial(self._actors.stop, job))

    def judge(
        self,
        solution: str,
        cases: Iterable[Mapping[str, Any]],
        *,
        policy: Policy | None = None,
        **options: Any,
    ) -> Verdict:
        """As `stepbox.judge`, on one actor. If actors keep dying, that is a SandboxError."""
        problem = Problem(cases, **options)
        policy = self._policy if policy is None else effective_policy(policy, None)
        return self._actors.apply(_judge, problem, policy, solution, if_lost=_no_verdict)

    def close(self) -> None:
        """End the actors, and the programs that they are running."""
        self._actors.close()

    def __enter__(self) -> RayPool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, program: str, options: object, job: _Job | None) -> Result:
        data = self._actors.apply(_run_program, program, options, if_lost=_lost, job=job)
        result: Result = pickle.loads(data)
        return result


class Actors:
    """Keeps actors alive and gives them work, for `RayPool` and `stepbox batch`. Not public."""

    def __init__(
        self, count: int | None, policy: Policy, preload: tuple[str, ...], given: Mapping[str, Any]
    ) -> None:
        if not ray.is_initialized():
            raise ValueError("call ray.init(...) before making a RayPool")
        options, self._pool_options = _ray_options(given), (policy, preload)
        self._class: Any = ray.remote(**options)(StepboxActor)
        cpus = 0 if count else ray.cluster_resources().get("CPU", 0)
        self.count = count or max(int(cpus / (options["num_cpus"] or 1)), 1)
        self._lock = threading.Lock()
        self._alive: dict[Any, bool] = {}  # Whether each actor has started.
        self._closed = False
        # Actors that are free. An exception here stays, and ends every wait.
        self._free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(self.count):
            self._launch()

    def close(self) -> None:
        with self._lock:
            alive, self._alive, self._closed = self._alive, {}, True
        self._free.put(ValueError("the RayPool is closed"))
        if alive and ray.is_initialized():
            closing = [actor.close.remote() for actor, started in alive.items() if started]
            if closing:
                ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_WAIT)
            for actor in alive:
                ray.kill(actor)

    def stop(self, job: _Job) -> None:
        job.is_stopped = True
        for actor, has_started in tuple(self._alive.items()):
            if has_started and ray.is_initialized():
                actor.stop.remote(job.name)

    def apply(
        self,
        function: Callable[..., _T],
        *arguments: object,
        if_lost: Callable[[str], _T],
        job: _Job | None = None,
    ) -> _T:
        """`function(group, *arguments)` on a free actor, and on others for as long as they die."""
        deaths = 0
        while deaths < _ATTEMPTS:
            actor, is_lost, was_sent = self._take(), False, False
            try:
                if job and job.is_stopped:
                    raise ValueError("the iterator is closed")
                if deaths:
                    # A node takes its idle actors with it, which is not the program's doing.
                    ray.get(actor.ping.remote())
                was_sent = True
                answer: _T = ray.get(actor.apply.remote(job and job.name, function, *arguments))
                if not self._closed:
                    return answer
            except RayTaskError as fault:
                raise fault.cause from None
            except RayError as fault:
                is_lost, cause = True, type(fault).__name__
                deaths += was_sent
            finally:
                if is_lost:
                    self._replace(actor)
                else:
                    self._free.put(actor)
        return if_lost(f"{_ATTEMPTS} Ray actors in turn died while running this ({cause}).")

    def _take(self) -> Any:
        while not self._closed:
            try:
                actor = self._free.get(timeout=_PATIENCE)
            except queue.Empty:
                if not any(tuple(self._alive.values())):
                    _log.warning("stepbox: still waiting for Ray to start an actor")
                continue
            if not isinstance(actor, BaseException):
                return actor
            self._free.put(actor)
            raise actor
        raise ValueError("the RayPool is closed")

    def _replace(self, actor: Any, failed_starts: int = 0) -> None:
        with self._lock:
            if self._alive.pop(actor, None) is None:
                return
        _log.warning("stepbox: a Ray actor was lost, and another takes its place")
        ray.kill(actor)  # It may only be out of reach.
        self._launch(failed_starts)

    def _launch(self, failed_starts: int = 0) -> None:
        """An actor gets work only once it runs: the cluster may have no room for it."""
        with self._lock:
            if self._closed:
                return
            actor = self._class.remote()
            self._alive[actor] = False

        def on_start(start: Future[None]) -> None:
            fault = start.exception()
            if fault is None:
                with self._lock:
                    if actor in self._alive:
                        self._alive[actor] = True
                self._free.put(actor)
            elif isinstance(fault, RayTaskError):
                self._free.put(fault.cause)
            elif failed_starts + 1 < _ATTEMPTS:
                # This is a thread of Ray's, which must not wait for Ray.
                retry = (actor, failed_starts + 1)
                threading.Thread(target=self._replace, args=retry, daemon=True).start()
            else:
                advice = "Is stepbox installed on every node?"
                self._free.put(SandboxError(f"Ray cannot start an actor. {advice}\n{fault}"))

        actor.start.remote(*self._pool_options).future().add_done_callback(on_start)


def _ray_options(given: Mapping[str, Any]) -> dict[str, Any]:
    environment = dict(given.get("runtime_env") or {})
    # By default an actor that Ray ends kills the pool's keeper, which has to clean up after it.
    spare_the_keeper = {"RAY_kill_child_processes_on_worker_exit": "0"}
    environment["env_vars"] = {**environment.get("env_vars", {}), **spare_the_keeper}
    return {
        "num_cpus": 1,
        **given,
        "runtime_env": environment,
        "max_concurrency": 2,  # The second thread is for stop() and close().
        "max_restarts": 0,  # An actor that Ray restarts would have no pool.
    }


def _run_program(group: SessionGroup, program: str, options: dict[str, Any]) -> bytes:
    """Pickled by the actor, which is a host: nothing here is a pickle that the code has made."""
    result = group.run(program, options)
    try:
        return bytes(ray.cloudpickle.dumps(result))  # type: ignore[no-untyped-call]
    except Exception as fault:
        text = f"<a value that Ray cannot carry: {type(fault).__name__}>"
        result.__dict__["value"] = Opaque(type(result.value).__name__, text)
        return pickle.dumps(result)


def _judge(group: SessionGroup, problem: Problem, policy: Policy, solution: str) -> Verdict:
    return problem.judge(group.session, policy, solution)


def _no_verdict(why: str) -> Verdict:
    raise SandboxError(why)


def _lost(why: str) -> bytes:
    return pickle.dumps(Result(error=Error(kind="lost", message=why, text=why)))
