"""One run of a batch: what is left to do, and doing it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from stepbox._batch import records
from stepbox._batch.pass_at import PassAt
from stepbox._batch.rows import Row
from stepbox._batch.runners import RowRunner, Settings, start_runner
from stepbox._batch.sink import Sink
from stepbox._batch.source import DIGEST_SIZE, Line, Source
from stepbox._batch.tally import Tally
from stepbox._host.fan_out import fan_out


class Job:
    """A row is known by its line and its digest, since ids may be missing or repeat."""

    def __init__(
        self,
        source: Source,
        sink: Sink,
        settings: Settings,
        parse: Callable[[Line], Row],
        pass_at: PassAt | None,
    ) -> None:
        self._parse = parse
        self._source, self._sink, self._settings = source, sink, settings
        self._settings_digest = records.settings_digest(
            settings.limits, settings.policy, settings.notebook
        )
        self._finished = bytearray()  # The index is the line's number.
        self.tally = Tally(self._settings_digest, pass_at)

    def count(self) -> None:
        """Read a file through, so that a damaged one is refused before anything runs."""
        if self._source.can_repeat:
            self.tally.total = sum(1 for _ in self._source.lines())

    def resume(self) -> None:
        """Take over the output's results, if each of them answers a row of this input."""
        self._source.make_repeatable()
        digests, total = bytearray(), 0
        for line in self._source.lines():
            digests += bytes(line.number * DIGEST_SIZE - len(digests)) + line.digest
            total += 1
        self.tally.total = total
        self._finished = bytearray(len(digests) // DIGEST_SIZE)
        for record in self._sink.earlier():
            start = max(record.line, 0) * DIGEST_SIZE
            if not record.digest or digests[start : start + DIGEST_SIZE] != record.digest:
                raise ValueError(
                    f"cannot resume: line {record.line} of {self._source.name} is not the row that "
                    f"{self._sink.name} has a result for. Restore the input, delete the results "
                    "of the lines that have changed, or write to another file."
                )
            if self._finished[record.line]:
                raise ValueError(
                    f"cannot resume: {self._sink.name} has two results for line {record.line}"
                )
            self._finished[record.line] = True
            self.tally.add(record)
        self.tally.earlier = self.tally.done

    def run(self) -> None:
        left = None if self.tally.total is None else self.tally.total - self.tally.done
        runner = start_runner(self._settings, left)
        work = partial(self._answer, runner)
        answers = fan_out(work, self._unfinished(), runner.jobs, runner.close, ordered=False)
        with closing(runner), closing(answers):
            self._sink.begin()
            for record, data in answers:
                self._sink.write(data)
                self.tally.add(record)
        if self.tally.total not in (None, self.tally.done):
            raise ValueError(
                f"{self._source.name} changed during the run: it had {self.tally.total} rows, "
                f"and there are {self.tally.done} results"
            )

    def _unfinished(self) -> Iterator[Line]:
        for line in self._source.lines():
            if line.number >= len(self._finished) or not self._finished[line.number]:
                yield line

    def _answer(self, runner: RowRunner, line: Line) -> tuple[records.Record, bytes]:
        row = self._parse(line)
        if row.fault is not None:
            outcomes = [records.not_run(records.BAD_INPUT, row.fault)]
        else:
            outcomes = runner.run(row)
        return records.encode(line, row, self._settings_digest, outcomes)
