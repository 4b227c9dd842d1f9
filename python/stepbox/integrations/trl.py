"""A reward function for TRL's trainers. It does not import TRL."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from stepbox._host.extension import Completion, fan_out, require_count, task_of, task_of_truth
from stepbox.integrations._reward import Judge, LazyPool, check_options, reward

__all__ = ["JudgeReward"]


class JudgeReward:
    """Scores each completion by the share of its row's tests that it passes.

    The tests are in `column`, or else where `cases_of` finds them. It runs on `pool`, on the server
    at `url`, or else on a pool of its own, `jobs` completions at a time. `options` are those of
    `stepbox.judge`. It can be pickled unless it is given a `pool`.
    """

    def __init__(
        self,
        *,
        column: str | None = None,
        pool: Judge | None = None,
        url: str | None = None,
        jobs: int | None = None,
        partial_credit: bool = True,
        **options: Any,
    ) -> None:
        if pool is not None and url is not None:
            raise ValueError("give pool or url, not both")
        if jobs is not None:
            require_count("jobs", jobs)
        check_options(partial_credit, options)
        self.__name__ = "judge"  # The trainer logs the reward under this name.
        self._pool = LazyPool(url) if pool is None else pool
        self._column, self._jobs = column, jobs
        self._partial_credit, self._options = partial_credit, options

    def __call__(
        self,
        prompts: Sequence[object] | None = None,
        completions: Sequence[Completion] = (),
        **columns: Any,
    ) -> list[float]:
        count = len(completions)
        # The trainer renames the column "prompt", and also passes things that are no columns.
        columns = {
            name: values
            for name, values in {"prompt": prompts, **columns}.items()
            if isinstance(values, list | tuple) and len(values) == count
        }
        if self._column is not None and self._column not in columns:
            raise ValueError(f"there is no column {self._column!r}, only {sorted(columns)}")

        def score(index: int) -> float:
            row = {name: values[index] for name, values in columns.items()}
            task = task_of(row) if self._column is None else task_of_truth(row[self._column])
            return reward(self._pool, task, completions[index], self._partial_credit, self._options)

        jobs = self._jobs or getattr(self._pool, "actors", None) or _cpus()
        return list(fan_out(score, iter(range(count)), jobs, stop=lambda: None))

    def __getstate__(self) -> dict[str, Any]:
        if not isinstance(self._pool, LazyPool):
            raise TypeError("a JudgeReward with a pool cannot be pickled. Give it url, or neither")
        return vars(self)

    def close(self) -> None:
        """End its own pool. A pool that it was given stays open."""
        if isinstance(self._pool, LazyPool):
            self._pool.close()

    def __enter__(self) -> JudgeReward:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
