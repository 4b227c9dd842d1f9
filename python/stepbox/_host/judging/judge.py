"""Runs a solution's cases, and decides each in the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias, cast, get_args

from stepbox._engine.messages import Script
from stepbox._host.jobs import is_single_threaded
from stepbox._host.judging.cases import CallCase, Case, ScriptCase, TestCase, parse_cases
from stepbox._host.judging.comparing import MODES, text_difference, value_difference
from stepbox._host.judging.solution import GUEST, Solution, Trial, call_trusted, failure_of
from stepbox._host.options import require_flag, source_bytes
from stepbox._host.runner import GradingRunner, checked_files
from stepbox._host.session import Session
from stepbox._model.limits import Limits, overlay, require_limits
from stepbox._model.policy import DEFAULT_POLICY, Policy, require_policy
from stepbox._model.result import Error, StepError
from stepbox._model.verdict import CaseResult, Verdict, VerdictName

Checker: TypeAlias = Callable[[Any, Any, Any], object]
Compare: TypeAlias = str | Checker | Mapping[str, str]

_DEFAULT_LIMITS = Limits()
_LEAST_OUTPUT = 16 << 20
_REPORTED = set(get_args(VerdictName)) - {"skipped"}
_RUN_TEST = f"from {GUEST} import isolated\nisolated.run()"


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
) -> Verdict:
    """Run `solution` on each case, in a clean process with `limits` of its own.

    A case has "stdin" and "stdout"; or "call", "args" and "returns"; or "test", which is code.
    Nothing that the solution does makes this raise. A malformed case or a failing checker does.
    """
    problem = Problem(cases, limits, compare, tolerance, stop_early, isolated, files)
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
    ) -> None:
        check_comparison(compare, tolerance)
        self.stop_early = require_flag("stop_early", stop_early)
        self.isolated = require_flag("isolated", isolated)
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
        """An isolated test has time to load its libraries and to pass on each call."""
        seconds, memory = self.limits.cpu_time, self.limits.memory
        memory = memory and max(memory, _DEFAULT_LIMITS.memory or 0)
        limits = Limits(timeout=None, memory=memory, tool_calls=None)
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
        prepare = partial(
            Solution, partial(open_session, policy=policy), source, problem.files, problem.limits
        )
        scripts = sum(type(case) is ScriptCase for case in problem.cases)
        self._script = prepare(is_script=True, uses=scripts)
        self._module = prepare(is_script=False, uses=len(problem.cases) - scripts)
        stack.callback(self._script.close)
        stack.callback(self._module.close)

    def decide(self, number: int, case: Case) -> CaseResult:
        with (self._script if isinstance(case, ScriptCase) else self._module).trial() as trial:
            if isinstance(case, TestCase):
                return self._test(number, case, trial)
            output: Any
            if isinstance(case, ScriptCase):
                output = trial.run_script(self._source, case.stdin)
            else:
                output = trial.call("solution.call", case.path, case.args, case.kwargs)
        difference = None if trial.failure else self._difference(case, output)
        if difference is None:
            return trial.conclude("accepted")
        return trial.conclude("wrong_answer", difference)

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

    def _test(self, number: int, case: TestCase, trial: Trial) -> CaseResult:
        report: object = None
        if not self._problem.isolated:
            report = trial.call("solution.run_test", case.source, case.names)
            if type(report) is tuple and report[:1] == ("fault",):
                # Only a process that the solution has not run in can blame the test.
                with GradingRunner(self._open_own()) as runner:
                    fault = call_trusted(runner, f"{GUEST}.tests.syntax_fault", case.source)
                report = ("fault", fault) if fault else ("runtime_error", *report[1:])
        elif not trial.failure:
            report = self._isolated_test(case, trial)
        match report:
            case ("fault", str(message)):
                raise ValueError(f"case {number}: the test cannot run: {message}")
            case (str(verdict), str(message)) if verdict in _REPORTED:
                return trial.conclude(cast(VerdictName, verdict), message)
        return trial.conclude("runtime_error", "The test did not run to its end.")

    def _isolated_test(self, case: TestCase, trial: Trial) -> object:
        faults: list[Exception] = []

        def relay(request: tuple[Any, ...] | None) -> object:
            try:
                return tuple(case) if request is None else trial.call("solution.perform", *request)
            except Exception as fault:  # The fault is ours, and must not fail the test.
                faults.append(fault)
                return None

        session = self._open_own(limits=self._problem.test_limits(), tools={"relay": relay})
        with GradingRunner(session, self._problem.files) as runner:
            result = runner.run(_RUN_TEST)
        if faults:
            raise faults[0]
        if failure := failure_of(result):
            return failure[0], f"The test itself was stopped: {failure[1]}"
        return result.value
