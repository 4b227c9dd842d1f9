"""What the trainers' rewards share."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import stepbox
from stepbox._host.extension import Completion, Problem, Task, require_flag


class Judge(Protocol):
    """A `Pool`, local or remote, or a `RayPool`."""

    def judge(
        self, solution: str, cases: Iterable[Mapping[str, Any]], **options: Any
    ) -> stepbox.Verdict: ...


class LazyPool:
    """Starts at its first use in each process, so that a trainer can pickle it and fork."""

    def __init__(self, url: str | None) -> None:
        self._url, self._lock = url, threading.Lock()
        self._pools: dict[int, stepbox.Pool] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return LazyPool, (self._url,)

    def judge(
        self, solution: str, cases: Iterable[Mapping[str, Any]], **options: Any
    ) -> stepbox.Verdict:
        with self._lock:
            if (pool := self._pools.get(os.getpid())) is None:
                pool = stepbox.connect(self._url) if self._url else stepbox.Pool(spare=4)
                self._pools[os.getpid()] = pool
        return pool.judge(solution, cases, **options)

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()


def check_options(partial_credit: bool, options: Mapping[str, Any]) -> None:
    require_flag("partial_credit", partial_credit)
    Problem([{"stdout": ""}], **{name: each for name, each in options.items() if name != "policy"})


def reward(
    pool: Judge, task: Task, reply: Completion, partial_credit: bool, options: Mapping[str, Any]
) -> float:
    code = task.program(reply)
    verdict = pool.judge(
        code, task.cases, **{"stop_early": not partial_credit, **task.with_comparison(options)}
    )
    return verdict.score if partial_credit else float(verdict.passed)
