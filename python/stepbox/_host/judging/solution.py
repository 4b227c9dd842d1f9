"""A solution's processes: one that is prepared once, and a fork of it for each case."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from stepbox._engine.messages import Script
from stepbox._host.options import input_bytes, source_bytes
from stepbox._host.runner import GradingRunner
from stepbox._host.session import Session
from stepbox._model.limits import Limits, overlay
from stepbox._model.policy import Policy
from stepbox._model.result import Error, Result, StepError, Usage
from stepbox._model.verdict import CaseResult, TestResult, VerdictName

GUEST = "stepbox._guest.judging"
_MODULE_FILE = "solution.py"
_TRUSTED_LIMITS = Limits(output=16 << 20)
_KEPT_OUTPUT = 2000
_LONGEST_MESSAGE = 4000
_VERDICTS: dict[str, VerdictName] = {
    "syntax": "syntax_error",
    "timeout": "time_limit",
    "operations": "time_limit",
    "memory": "memory_limit",
    "output": "output_limit",
    "disk": "output_limit",
}


def call_trusted(runner: GradingRunner, function: str, *arguments: object) -> Any:
    """Nothing of the solution has run in this process, so a failure is raised, and no verdict."""
    result = runner.call(function, *arguments, limits=_TRUSTED_LIMITS)
    result.raise_for_error()
    return result.value


class SetupError(ValueError):
    """A case's `setup` has failed."""


def failure_of(result: Result) -> tuple[VerdictName, str] | None:
    error = result.error
    if error is None:
        return None
    if error.kind == "cancelled":
        raise StepError(error, result)
    verdict = _VERDICTS.get(error.kind, "runtime_error")
    if error.type == "MemoryError":
        verdict = "memory_limit"
    # str(error) would speak of steps and variables.
    return verdict, error.traceback if error.type and error.traceback else error.message


class Trial:
    """One case in a clean process. All of its requests count against one set of limits."""

    def __init__(self, runner: GradingRunner, limits: Limits, prepared: Result | None) -> None:
        self._runner, self._limits, self.session = runner, limits, runner.session
        self._stdout = self._stderr = ""
        self._printed = 0
        self._usage = Usage()
        self.failure: tuple[VerdictName, str] | None = None
        """The first failure, after which nothing more runs."""
        if prepared is not None:
            self.count(prepared)

    def run_script(self, source: str, stdin: str | bytes) -> str:
        """Returns all that it printed."""
        if self.failure:
            return ""
        result = self._runner.run(source, script=Script(), stdin=input_bytes(stdin))
        return self.count(result).stdout

    def call(self, function: str, *arguments: object) -> object:
        """Calls a function of stepbox._guest.judging. The solution can forge what it returns."""
        if self.failure:
            return None
        result = self._runner.call(f"{GUEST}.{function}", *arguments, limits=self.remaining())
        return self.count(result).value

    def conclude(
        self, verdict: VerdictName, message: str = "", tests: Iterable[TestResult] = ()
    ) -> CaseResult:
        """A failure of the process comes first, since a test may have caught what it caused."""
        verdict, message = self.failure or (verdict, message)
        tests = list(tests)
        if verdict != "accepted" and all(test.passed for test in tests):  # None can be blamed.
            tests = [test._replace(passed=False) for test in tests]
        if len(message) > _LONGEST_MESSAGE:
            half = _LONGEST_MESSAGE // 2
            message = f"{message[:half]}\n...\n{message[-half:]}"
        return CaseResult(
            verdict=verdict,
            message=message.rstrip().encode(errors="backslashreplace").decode(),
            stdout=self._stdout,
            stderr=self._stderr,
            usage=self._usage,
            tests=tests,
        )

    def remaining(self) -> Limits:
        limits, used = self._limits, self._usage
        rest = {
            "cpu_time": limits.cpu_time and max(limits.cpu_time - used.cpu_time, 1e-3),
            "output": limits.output and limits.output - self._printed,
            "operations": limits.operations and max(limits.operations - (used.operations or 0), 0),
        }
        # The constructor's checks would cost more than a small call.
        return limits._replace(**rest, _given=limits._given | rest)

    def count(self, result: Result, credit: float = 0) -> Result:
        """`credit` is CPU time that was the judge's own."""
        earlier, latest = self._usage, result.usage
        counts = [each.operations for each in (earlier, latest) if each.operations is not None]
        self._usage = Usage(
            wall_time=earlier.wall_time + latest.wall_time,
            cpu_time=earlier.cpu_time + max(latest.cpu_time - credit, 0),
            peak_memory=max(earlier.peak_memory, latest.peak_memory),
            operations=sum(counts) if counts else None,
        )
        self._printed += max(len(result.stdout), len(result.stderr))
        self._stdout += result.stdout[: _KEPT_OUTPUT - len(self._stdout)]
        self._stderr += result.stderr[: _KEPT_OUTPUT - len(self._stderr)]
        self.failure = failure_of(result)
        cpu_time, output = self._limits.cpu_time, self._limits.output
        # A solution that serves a test ends itself when its time is up.
        is_late = result.error is not None and result.error.kind in (
            "timeout",
            "operations",
            "crash",
        )
        if output is not None and self._printed > output:
            self.failure = ("output_limit", f"It printed more than {output:,} characters.")
        elif cpu_time and self._usage.cpu_time >= cpu_time and (is_late or not self.failure):
            # The engine samples, so a request can end between its limit and the next look.
            self.failure = ("time_limit", f"It used more than {cpu_time:g} s of CPU time.")
        return result


class Solution:
    """Compiled once as a script, or loaded once as a module, for `uses` cases of one `setup`."""

    def __init__(
        self,
        open_session: Callable[..., Session],
        source: str,
        files: Mapping[str, str | bytes],
        limits: Limits,
        policy: Policy,
        *,
        setup: str,
        is_script: bool,
        uses: int,
    ) -> None:
        self._open_session = partial(open_session, policy=policy)
        self._has_rules = bool(policy.deny) or (policy.imports, policy.allow) != (None, None)
        self._source, self._files = source, files
        self._limits, self._is_script, self._forks = limits, is_script, uses > 1
        self._setup, self._uses = setup, uses
        self._parent: GradingRunner | None = None
        self._prepared: Result | None = None
        """What counts for every case: the loading, or a failure to compile."""

    @contextmanager
    def trial(self, *, has_isolated_test: bool = False) -> Iterator[Trial]:
        if self._forks:
            parent = self._parent = self._parent or self._prepare(has_isolated_test)
            if self._prepared is not None and not self._prepared.ok:
                yield Trial(parent, self._limits, self._prepared)
                return
            try:
                runner = parent.fork()
            except StepError:
                # The kernel gives no gate, or the solution left a process that cannot be forked.
                self._forks = False
                self.close()
        if not self._forks:
            runner = self._prepare(has_isolated_test)
        with runner:
            yield Trial(runner, self._limits, self._prepared)

    def count_use(self) -> None:
        """Cases may each have a setup of their own, so its process does not wait for the rest."""
        self._uses -= 1
        if not self._uses:
            self.close()

    def close(self) -> None:
        """Another trial would prepare it again."""
        parent, self._parent = self._parent, None
        if parent is not None:
            parent.session.close()

    def _prepare(self, has_isolated_test: bool) -> GradingRunner:
        session = self._open_session(limits=self._limits, rollback=self._forks)
        runner = GradingRunner(session, self._files)
        try:
            self._run_setup(runner, has_isolated_test)
            if not self._is_script:
                self._prepared = self._load(runner)
            elif self._forks:
                self._prepared = self._refusal(runner)
        except BaseException:
            session.close()
            raise
        return runner

    def _run_setup(self, runner: GradingRunner, has_isolated_test: bool) -> None:
        stack = self._limits.memory
        if self._is_script:
            fault = call_trusted(runner, f"{GUEST}.case_setup.for_script", self._setup, stack)
        else:
            function = f"{GUEST}.solution.prepare"
            fault = call_trusted(runner, function, self._setup, stack, has_isolated_test)
        if fault:
            raise SetupError(fault)

    def _refusal(self, runner: GradingRunner) -> Result | None:
        """Compiles and checks it as a step, and runs none of it."""
        compiled = runner.run(self._source, script=Script(compile_only=True), is_last=False)
        return None if compiled.ok else compiled

    def _load(self, runner: GradingRunner) -> Result:
        # A policy also refuses what the code only names, which loading would not notice. The check
        # writes a script, so it has a workspace of its own.
        if self._has_rules:
            limits = overlay(self._limits, Limits(disk=Limits().disk))
            with GradingRunner(self._open_session(limits=limits, rollback=False)) as checker:
                if (refusal := self._refusal(checker)) is not None:
                    return refusal
        if _MODULE_FILE not in map(os.path.normpath, self._files):
            with suppress(OSError):  # Limits.disk leaves no room, and few modules read their file.
                runner.session.write_file(_MODULE_FILE, source_bytes(self._source))
        function = f"{GUEST}.solution.load"
        result = runner.call(function, self._source, limits=self._limits, effect="change")
        if result.ok and result.value:
            return result._replace(error=Error(kind="syntax", message=str(result.value)))
        return result
