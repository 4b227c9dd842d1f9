"""What the judge gives back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from stepbox._model.frozen import Frozen
from stepbox._model.result import Usage

VerdictName: TypeAlias = Literal[
    "accepted",
    "wrong_answer",
    "time_limit",
    "memory_limit",
    "output_limit",
    "runtime_error",
    "syntax_error",
    "skipped",
    "unsupported",
]


class TestResult(Frozen):
    """Whether one test function of a case passed."""

    __module__ = "stepbox"
    __test__ = False  # pytest would collect it from a module that imports it.

    name: str
    passed: bool

    def __init__(self, *, name: str, passed: bool) -> None:
        self.__dict__.update(name=name, passed=passed)


class CaseResult(Frozen):
    """How a solution did on one case. `message` says why it failed, and may quote the case."""

    __module__ = "stepbox"

    verdict: VerdictName
    message: str
    stdout: str
    """The start of what the solution printed."""
    stderr: str
    usage: Usage
    tests: list[TestResult]
    """With `each_test=True`, the test functions of a case that is test code."""

    def __init__(
        self,
        *,
        verdict: VerdictName,
        message: str = "",
        stdout: str = "",
        stderr: str = "",
        usage: Usage | None = None,
        tests: Iterable[TestResult] = (),
    ) -> None:
        self.__dict__.update(
            verdict=verdict, message=message, stdout=stdout, stderr=stderr, usage=usage or Usage()
        )
        self.__dict__.update(tests=list(tests))

    def to_dict(self) -> dict[str, Any]:
        """Data that json.dumps accepts. It has "tests" only if there are any."""
        data = {**self._fields(), "usage": self.usage._fields()}
        if tests := data.pop("tests"):
            data["tests"] = [test._fields() for test in tests]
        return data

    def __hash__(self) -> int:
        return hash((self.verdict, self.message, self.usage))


class Verdict(Frozen):
    """How a solution did on all its cases. It is true if it passed."""

    __module__ = "stepbox"

    cases: list[CaseResult]

    def __init__(self, *, cases: Iterable[CaseResult]) -> None:
        self.__dict__.update(cases=list(cases))

    @property
    def score(self) -> float:
        """The share of cases that were accepted."""
        return sum(case.verdict == "accepted" for case in self.cases) / (len(self.cases) or 1)

    @property
    def passed(self) -> bool:
        return self.score == 1

    def to_dict(self) -> dict[str, Any]:
        """Data that json.dumps accepts."""
        cases = [case.to_dict() for case in self.cases]
        return {"passed": self.passed, "score": self.score, "cases": cases}

    def __bool__(self) -> bool:
        return self.passed

    def __hash__(self) -> int:
        return hash(tuple(self.cases))

    def __str__(self) -> str:
        accepted = sum(case.verdict == "accepted" for case in self.cases)
        text = f"{accepted} of {len(self.cases)} accepted"
        for number, case in enumerate(self.cases, 1):
            if case.verdict != "accepted":
                return f"{text}. Case {number}: {case.verdict}\n{case.message}".rstrip()
        return text

    def __repr__(self) -> str:
        return f"<Verdict score={self.score:.3g} {[case.verdict for case in self.cases]}>"
