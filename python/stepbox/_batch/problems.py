"""Rows that come from a data set's problems: samples joined to them, or their own solutions."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

from stepbox._batch import rows
from stepbox._batch.extras import extras_beside
from stepbox._batch.rows import Row
from stepbox._batch.source import DIGEST_SIZE, Line, Source
from stepbox._host.datasets.replies import code_of
from stepbox._host.datasets.tasks import Task, task_of
from stepbox._host.judging.judge import JUDGE_OPTIONS

# Some of LiveCodeBench's rows have hundreds of megabytes of tests.
LONGEST_PROBLEM = 1 << 30
_ID_FIELDS = ("task_id", "problem_id", "question_id", "id")


def _id_of(fields: dict[str, Any]) -> str | int | None:
    name = next((fields[each] for each in _ID_FIELDS if fields.get(each) is not None), None)
    if not (isinstance(name, str | None) or (type(name) is int and abs(name) < 2**64)):
        raise ValueError("a task's id must be a string or a whole number")
    return name


def _judged_row(name: object, code: str, task: Task, *origins: dict[str, Any]) -> Row:
    """A later origin's rules replace an earlier one's."""
    rules = {
        rule: each[rule] for each in origins for rule in JUDGE_OPTIONS if each.get(rule) is not None
    }
    return Row(name, [code], False, *extras_beside(task.cases, task.with_comparison(rules)))


def parse_reference(line: Line) -> Row:
    name = None
    try:
        problem = rows.object_of(line.text)
        name = _id_of(problem)
        task = task_of(problem)
        if not isinstance(task.reference, str):
            raise ValueError("the problem has no solution of its own")
        return _judged_row(name, task.reference, task, problem)
    except ValueError as fault:
        return Row(name, [], False, {}, [], str(fault))


class _Entry(NamedTuple):
    name: str | int
    line: int
    digest: bytes
    start: int
    size: int


class Problems:
    """A file of problems by id. Their text waits in a temporary file, not in memory."""

    def __init__(self, path: str) -> None:
        self._entries: dict[str, _Entry] = {}
        with closing(Source(path, LONGEST_PROBLEM)) as source:
            self.name, self.status, self.count = source.name, source.status, 0
            try:
                self._texts = tempfile.TemporaryFile()  # noqa: SIM115
                for line in source.lines():
                    self._add(line)
                self._texts.flush()
            except OSError as error:
                raise ValueError(f"cannot keep a copy of {self.name}: {error.strerror}") from None

    def _add(self, line: Line) -> None:
        try:
            problem = rows.object_of(line.text)
            if (name := _id_of(problem)) is None:
                raise ValueError(f"a problem needs one of {', '.join(_ID_FIELDS)}")
            if earlier := self._entries.get(str(name)):
                raise ValueError(f"line {earlier.line} has the id {name!r:.80} too")
        except ValueError as fault:
            raise ValueError(f"line {line.number} of {self.name}: {fault}") from None
        start, size = self._texts.tell(), self._texts.write(str(line.text).encode())
        entry = self._entries[str(name)] = _Entry(name, line.number, line.digest, start, size)
        if "test_list" in problem:  # EvalPlus's samples name MBPP's tasks so.
            self._entries.setdefault(f"Mbpp/{name}", entry)
        self.count += 1

    def close(self) -> None:
        self._texts.close()

    def _entry_for(self, sample: dict[str, Any]) -> _Entry:
        if (name := _id_of(sample)) is None:
            raise ValueError('the sample needs "task_id"')
        if str(name) not in self._entries:
            raise ValueError(f"{self.name} has no task {json.dumps(name):.80}")
        return self._entries[str(name)]

    def digest(self, line: Line) -> bytes:
        """It covers the sample's problem too, so that no result is resumed under other tests."""
        with suppress(ValueError):
            entry = self._entry_for(rows.object_of(line.text))
            return hashlib.sha256(line.digest + entry.digest).digest()[:DIGEST_SIZE]
        return line.digest

    def parse_sample(self, line: Line) -> Row:
        name = None
        try:
            sample = rows.object_of(line.text)
            name = _id_of(sample)
            entry = self._entry_for(sample)
            name = entry.name
            text = os.pread(self._texts.fileno(), entry.size, entry.start).decode()
            problem = rows.object_of(text)
            task = task_of(problem)
            return _judged_row(name, _program(sample, task), task, problem, sample)
        except (TypeError, ValueError) as fault:
            return Row(name, [], False, {}, [], str(fault))


def _program(sample: dict[str, Any], task: Task) -> str:
    """As in EvalPlus, a solution is whole and a completion continues the prompt."""
    for name in ("solution", "code"):
        if sample.get(name) is not None:
            return code_of(sample[name])
    if sample.get("completion") is None:
        raise ValueError('the sample needs "completion", "solution" or "code"')
    return task.program(sample["completion"])


class Samples(Source):
    def __init__(self, path: str, problems: Problems) -> None:
        super().__init__(path)
        self._problems = problems

    def lines(self) -> Iterator[Line]:
        return (line._replace(digest=self._problems.digest(line)) for line in super().lines())
