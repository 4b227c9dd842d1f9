"""Counting results, for the progress bar and the summary."""

from collections import Counter

from stepbox._batch.pass_at import PassAt
from stepbox._batch.records import BAD_INPUT, LOST, Record

# Repeats are looked for among this many ids, so that memory does not grow with the input.
_MOST_IDS = 100_000
_MOST_LINES_NAMED = 5


class Tally:
    def __init__(self, settings: str, pass_at: PassAt | None) -> None:
        self._settings, self._pass_at = settings, pass_at
        self.total: int | None = None
        """None while the input is a pipe that has not ended."""
        self.done = 0
        self.earlier = 0
        self.failures: Counter[str] = Counter()
        self.failed = 0
        self._accepted = 0
        self._ignored_fields = 0
        self._other_settings = 0
        self._ids: set[int] = set()
        self._repeated_ids = 0
        self._lines: dict[str, list[int]] = {BAD_INPUT: [], LOST: []}

    def add(self, record: Record) -> None:
        self.done += 1
        self._other_settings += record.settings != self._settings
        self._ignored_fields += record.has_ignored_fields
        self._accepted += record.is_judged and record.kind is None
        if record.kind is not None:
            self.failed += 1
            self.failures[record.kind] += 1
            if (lines := self._lines.get(record.kind)) is not None:
                lines[:] = sorted([*lines, record.line])[:_MOST_LINES_NAMED]
        if self._pass_at is not None:
            self._pass_at.add(record)
        elif record.id is not None:
            key = hash(repr(record.id))
            if key in self._ids:
                self._repeated_ids += 1
            elif len(self._ids) < _MOST_IDS:
                self._ids.add(key)

    @property
    def all_ran(self) -> bool:
        return not (self.failures[BAD_INPUT] or self.failures[LOST])

    def summary(self, seconds: float) -> str:
        count = _rows(self.done)
        if self.total is not None and self.done != self.total:
            count = f"{self.done:,} of {_rows(self.total)}"
        earlier = f" ({self.earlier:,} from an earlier run)" if self.earlier else ""
        passed = self.done - self.failed
        lines = [f"{count}{earlier} in {seconds:.1f} s: {passed:,} ok, {self.failed:,} failed"]
        counts = self.failures + Counter(accepted=self._accepted)
        for kind, number in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
            lines.append(f"  {kind:<13}{number:>6,}{self._places(kind)}")
        if self._repeated_ids:
            at_least = "At least " * (len(self._ids) == _MOST_IDS)
            lines.append(
                f"{at_least}{_rows(self._repeated_ids)} repeated an id. "
                'Each has its own result, and "line" tells them apart.'
            )
        if self._ignored_fields:
            lines.append(f'{_rows(self._ignored_fields)} had a field ignored. See "warnings".')
        if self._other_settings:
            lines.append(f"{_rows(self._other_settings)} ran earlier under other limits or policy.")
        if self._pass_at is not None and self.total in (None, self.done):
            lines += self._pass_at.lines()
        return "\n".join(lines)

    def _places(self, kind: str) -> str:
        lines = self._lines.get(kind)
        if not lines:
            return ""
        more = ", ..." * (self.failures[kind] > len(lines))
        return f"  line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}{more}"


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
