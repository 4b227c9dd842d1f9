"""Runs a solution's cases, and decides each in the host."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias, cast, get_args

from stepbox._engine.messages import Script
from stepbox._host.jobs import is_single_threaded
from stepbox._host.judging.cases import CallCase, Case, ScriptCase, TestCase, parse_cases
from stepbox._host.judging.comparing import MODES, text_difference, value_difference
from stepbox._host.judging.isolation import run_isolated
from stepbox._host.judging.solution import GUEST, SetupError, Solution, Trial, call_trusted
from stepbox._host.options import content_bytes, require_flag, source_bytes
from stepbox._host.runner import GradingRunner, checked_files
from stepbox._host.session import Session
from stepbox._model.limits import Limits, overlay, require_limits
from stepbox._model.policy import DEFAULT_POLICY, Policy, require_policy
from stepbox._model.result import Error, StepError
from stepbox._model.verdict import CaseResult, TestResult, Verdict, VerdictName

Checker: TypeAlias = Callable[[Any, Any, Any], object]
Compare: TypeAlias = str | Checker | Mapping[str, str]

# The options that a `Problem` takes beside its cases. `judge` also takes a policy.
JUDGE_OPTIONS = ("limits", "compare", "tolerance", "stop_early", "isolated", "files", "each_test")

_DEFAULT_LIMITS = Limits()
_LEAST_OUTPUT = 16 << 20
_REPORTED = set(get_args(VerdictName)) - {"skipped"}
_MOST_TESTS = 100_000


def judge(
    solution: str,
    cases: Iterable[Mapping[str, Any]],
    *,
    limits: Limits | None = None,
    policy: Policy | None = None,
    compare: Compare = "lines",
    tolerance: float | None = None,
    stop_early: bool = False,
    isolated: bool = True,
    files: Mapping[str, str | bytes] | None = None,
    each_test: bool = False,
) -> Verdict:
    """Run `solution` on each case, in a clean process with `limits` of its own.

    A case has "stdin" and "stdout"; or "call", "args" and "returns"; or "test", which is code.
    Nothing that the solution does makes this raise. A malformed case or a failing checker does.
    """
    problem = Problem(cases, limits, compare, tolerance, stop_early, isolated, files, each_test)
    policy = DEFAULT_POLICY if policy is None else require_policy(policy)
    return problem.judge(Session, policy, solution)


def check_comparison(compare: object, tolerance: object) -> None:
    is_program = isinstance(compare, Mapping) and isinstance(compare.get("checker"), str)
    if not (is_program or callable(compare) or (isinstance(compare, str) and compare in MODES)):
        raise ValueError(
            'compare must be "lines", "exact", "tokens", a function or {"checker": source}, '
            f"not {compare!r:.80}"
        )
    if tolerance is None:
        return
    if isinstance(tolerance, bool) or not isinstance(tolerance, int | float):
        raise TypeError(f"tolerance must be a number or None, not {tolerance!r:.80}")
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance!r}")
    if compare not in ("lines", "tokens"):
        raise ValueError('tolerance goes only with compare="lines" or "tokens"')


def _by_cpu_time(limits: Limits, seconds: float | None) -> Limits:
    """The two wall clocks end only code that waits, and the first leaves out waits for a CPU."""
    if seconds is None:
        return limits
    backstop = max(2 * seconds + 1, limits._given.get("timeout") or 0)
    total = limits._given.get("total_timeout", 30 * backstop)
    return overlay(limits, Limits(cpu_time=seconds, timeout=backstop, total_timeout=total))


class Problem:
    """Cases and the rules for judging them, all checked."""

    def __init__(
        self,
        cases: Iterable[Mapping[str, Any]],
        limits: Limits | None = None,
        compare: Compare = "lines",
        tolerance: float | None = None,
        stop_early: bool = False,
        isolated: bool = True,
        files: Mapping[str, str | bytes] | None = None,
        each_test: bool = False,
    ) -> None:
        check_comparison(compare, tolerance)
        self.stop_early = require_flag("stop_early", stop_early)
        self.isolated = require_flag("isolated", isolated)
        self.each_test = require_flag("each_test", each_test)
        self.cases = parse_cases(cases, has_checker=not isinstance(compare, str))
        has_script = any(type(case) is ScriptCase for case in self.cases)
        self.files = checked_files(files, Script() if has_script else None)
        self.compare, self.tolerance = compare, tolerance
        given = _DEFAULT_LIMITS if limits is None else require_limits(limits)
        if "output" not in given._given:
            sizes = [len(case.expected or "") for case in self.cases if type(case) is ScriptCase]
            given = overlay(given, Limits(output=max(_LEAST_OUTPUT, 2 * max(sizes, default=0))))
        self.limits = _by_cpu_time(given, given.cpu_time or given.timeout)

    def test_limits(self) -> Limits:
        """An isolated test has time to load its libraries."""
        seconds, memory = self.limits.cpu_time, self.limits.memory
        memory = memory and max(memory, _DEFAULT_LIMITS.memory or 0)
        limits = Limits(timeout=None, memory=memory)
        return _by_cpu_time(limits, seconds and 2 * seconds + 2)

    def judge(self, open_session: Callable[..., Session], policy: Policy, solution: str) -> Verdict:
        source_bytes(solution)
        results: list[CaseResult] = []
        with ExitStack() as stack:
            # Native libraries' threads spin, so with several the CPU time would follow the load.
            stack.callback(is_single_threaded.reset, is_single_threaded.set(True))
            judging = _Judging(self, open_session, policy, solution, stack)
            for number, case in enumerate(self.cases, 1):
                if self.stop_early and results and results[-1].verdict != "accepted":
                    results.append(CaseResult(verdict="skipped"))
                else:
                    results.append(judging.decide(number, case))
        return Verdict(cases=results)


class _Judging:
    """The sessions for one solution. Tests and checkers are not held to its import rules."""

    def __init__(
        self,
        problem: Problem,
        open_session: Callable[..., Session],
        policy: Policy,
        source: str,
        stack: ExitStack,
    ) -> None:
        self._problem, self._source, self._stack = problem, source, stack
        own_policy = policy._replace(imports=None, allow=None, deny=())
        self._open_own = partial(open_session, policy=own_policy, rollback=False)
        self._checker: GradingRunner | None = None
        prepare = partial(Solution, open_session, source, problem.files, problem.limits, policy)
        self._solutions = {
            (is_script, setup): prepare(setup=setup, is_script=is_script, uses=uses)
            for (is_script, setup), uses in Counter(map(_preparation, problem.cases)).items()
        }
        for solution in self._solutions.values():
            stack.callback(solution.close)

    def decide(self, number: int, case: Case) -> CaseResult:
        solution = self._solutions[_preparation(case)]
        try:
            if isinstance(case, TestCase):
                return self._test(number, case, solution)
            return self._compare(case, solution)
        except SetupError as fault:
            raise ValueError(f"case {number}: its setup failed: {fault}") from None
        finally:
            solution.count_use()

    def _compare(self, case: ScriptCase | CallCase, solution: Solution) -> CaseResult:
        with solution.trial() as trial:
            output: Any
            if isinstance(case, ScriptCase):
                output = trial.run_script(self._source, self._input(case))
            else:
                output = trial.call("solution.call", case.path, case.args, case.kwargs)
        difference = None if trial.failure else self._difference(case, output)
        if difference is None:
            return trial.conclude("accepted")
        return trial.conclude("wrong_answer", difference)

    def _input(self, case: ScriptCase) -> str | bytes:
        """Text gets Unix line ends, as the expected output does in all but an exact comparison."""
        is_text = isinstance(case.stdin, str) and self._problem.compare != "exact"
        return str(case.stdin).replace("\r\n", "\n") if is_text else case.stdin

    def _difference(self, case: ScriptCase | CallCase, output: Any) -> str | None:
        compare, tolerance = self._problem.compare, self._problem.tolerance
        if isinstance(compare, str):
            if isinstance(case, ScriptCase):
                return text_difference(case.expected or "", output, compare, tolerance)
            return value_difference(case.expected, output, tolerance)
        given = case.stdin if isinstance(case, ScriptCase) else case.args
        check = compare if callable(compare) else self._confined(compare["checker"])
        answer = check(given, case.expected, output)
        if type(answer).__name__ not in ("bool", "bool_"):  # numpy's too.
            message = f"the checker must return True or False, not {answer!r:.80}"
            if callable(compare):
                raise TypeError(message)
            raise StepError(Error(kind="exception", type="TypeError", message=message))
        return None if answer else "The checker refused it."

    def _confined(self, source: str) -> Checker:
        if self._checker is None:
            self._checker = self._stack.enter_context(GradingRunner(self._open_own()))
            self._checker.session.run(source).raise_for_error()
        return partial(call_trusted, self._checker, "__main__.check")

    def _test(self, number: int, case: TestCase, solution: Solution) -> CaseResult:
        run = self._isolated_test if self._problem.isolated else self._shared_test
        trial, report = run(case, solution)
        match report:
            case ("fault", str(message), _):
                raise ValueError(f"case {number}: the test cannot run: {message}")
            case (str(verdict), str(message), list(tests)) if verdict in _REPORTED:
                return trial.conclude(cast(VerdictName, verdict), message, _test_results(tests))
        return trial.conclude("runtime_error", "The test did not run to its end.")

    def _shared_test(self, case: TestCase, solution: Solution) -> tuple[Trial, object]:
        with solution.trial() as trial:
            report = trial.call(
                "solution.run_test", case.source, case.names, self._problem.each_test
            )
        if type(report) is tuple and report[:1] == ("fault",):
            # Only a process that the solution has not run in can blame the test.
            with GradingRunner(self._open_own()) as runner:
                fault = call_trusted(runner, f"{GUEST}.tests.syntax_fault", case.source)
            report = ("fault", fault, []) if fault else ("runtime_error", *report[1:])
        return trial, report

    def _isolated_test(
        self, case: TestCase, solution: Solution, may_retry: bool = True
    ) -> tuple[Trial, object]:
        problem, limits = self._problem, self._problem.test_limits()
        with solution.trial(has_isolated_test=True) as trial:
            if trial.failure:
                return trial, None
            try:
                session = self._open_own(limits=limits, workspace=trial.session.workspace)
            except ValueError:
                if not may_retry:
                    raise
            else:
                modules = {
                    os.path.normpath(path).replace(os.sep, "/"): content_bytes(content)
                    for path, content in problem.files.items()
                    if str(path).endswith(".py")
                }
                given = case._asdict() | {"modules": modules, "each_test": problem.each_test}
                with session:
                    return trial, run_isolated(trial, session, limits, given)
        # A server lets only so many sessions join one workspace.
        solution.close()
        return self._isolated_test(case, solution, may_retry=False)


def _preparation(case: Case) -> tuple[bool, str]:
    """Cases for which this is equal can be forks of one process."""
    return type(case) is ScriptCase, case.setup


def _test_results(listed: list[object]) -> list[TestResult]:
    """With isolated=False, the solution can have forged the list."""
    return [
        TestResult(name=each[0][:500].encode(errors="backslashreplace").decode(), passed=each[1])
        for each in listed[:_MOST_TESTS]
        if type(each) is tuple and [*map(type, each)] == [str, bool]
    ]
