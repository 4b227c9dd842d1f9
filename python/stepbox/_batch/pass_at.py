"""pass@k, by the unbiased estimator of Chen et al. 2021."""

import json
from collections import Counter
from math import comb

from stepbox._batch.records import Record


class PassAt:
    """Rows with one id are samples of one task. `problems` is how many tasks there should be."""

    def __init__(self, sizes: list[int], problems: int | None) -> None:
        self._sizes, self._problems = sizes, problems
        self._samples: Counter[str] = Counter()
        self._passes: Counter[str] = Counter()
        self._unjudged = 0

    def add(self, record: Record) -> None:
        if record.id is None or not record.is_judged:
            self._unjudged += 1
            return
        task = json.dumps(record.id)
        self._samples[task] += 1
        self._passes[task] += record.kind is None

    def lines(self) -> list[str]:
        lines = [self._line(k) for k in self._sizes]
        tasks = len(self._samples)
        if self._unjudged:
            lines.append(f"pass@k leaves out {self._unjudged:,} of the rows: no verdict, or no id.")
        if self._problems not in (None, tasks):
            lines.append(f"pass@k covers {tasks:,} of the {self._problems:,} problems.")
        return lines

    def _line(self, k: int) -> str:
        if not self._samples:
            return f"pass@{k} is unknown: no row with an id was judged."
        task, fewest = min(self._samples.items(), key=lambda item: item[1])
        if fewest < k:
            return f"pass@{k} is unknown: it needs {k} samples a task, and {task:.80} has {fewest}."
        chances = [
            1 - comb(count - self._passes[task], k) / comb(count, k)
            for task, count in self._samples.items()
        ]
        return f"pass@{k} {sum(chances) / len(chances):.3f}"
