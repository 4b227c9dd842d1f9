"""A reward function for verl. It does not import verl."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from stepbox import Limits
from stepbox._host.extension import JUDGE_OPTIONS, task_of_truth
from stepbox.integrations._reward import Judge, LazyPool, reward

__all__ = ["compute_score"]

_pool_at = cache(LazyPool)


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: object = None,
    *,
    pool: Judge | None = None,
    url: str | None = None,
    limits: Limits | Mapping[str, Any] | None = None,
    partial_credit: bool = True,
    **others: Any,
) -> float:
    """The share of the tests in `ground_truth` that the code in `solution_str` passes.

    It runs on `pool`, on the server at `url`, or else on a pool that lasts as long as this process.
    The judge's options among `others` apply. The rest are verl's own, and are ignored.
    """
    if pool is not None and url is not None:
        raise ValueError("give pool or url, not both")
    options = {name: others[name] for name in ("policy", *JUDGE_OPTIONS) if name in others}
    options["limits"] = Limits(**limits) if isinstance(limits, Mapping) else limits
    judge = _pool_at(url) if pool is None else pool
    return reward(judge, task_of_truth(ground_truth), solution_str, partial_credit, options)
