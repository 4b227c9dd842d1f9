"""The rows of public data sets as the judge's cases, and a model's reply as code."""

from collections.abc import Mapping
from typing import Any

from stepbox._host.extension import code_of, task_of

__all__ = ["cases_of", "code_of"]


def cases_of(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The tests of a row as it is published, for `stepbox.judge`.

    It reads HumanEval, MBPP, EvalPlus, APPS, TACO, LiveCodeBench, BigCodeBench and LeetCodeDataset.
    A row without tests that it can read is a ValueError.
    """
    return task_of(row).cases
