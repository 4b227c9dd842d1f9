"""A solution's processes: one that is prepared once, and a fork of it for each case."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stepbox._engine.messages import Script
from stepbox._host.options import input_bytes
from stepbox._host.runner import GradingRunner
from stepbox._host.session import Session
from stepbox._model.limits import Limits
from stepbox._model.result import Result, StepError, Usage
from stepbox._model.verdict import CaseResult, VerdictName

GUEST = "stepbox._guest.judging"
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
        self._runner, self._limits = runner, limits
        self._stdout = self._stderr = ""
        self._printed = 0
        self._usage = Usage()
        self.failure: tuple[VerdictName, str] | None = None
        """The first failure, after which nothing more runs."""
        if prepared is not None:
            self._count(prepared)

    def run_script(self, source: str, stdin: str | bytes) -> str:
        """Returns all that it printed."""
        if self.failure:
            return ""
        result = self._runner.run(source, script=Script(), stdin=input_bytes(stdin))
        return self._count(result).stdout

    def call(self, function: str, *arguments: object) -> object:
        """Calls a function of stepbox._guest.judging. The solution can forge what it returns."""
        if self.failure:
            return None
        result = self._runner.call(f"{GUEST}.{function}", *arguments, limits=self._remaining())
        return self._count(result).value

    def conclude(self, verdict: VerdictName, message: str = "") -> CaseResult:
        """A failure of the process comes first, since a test may have caught what it caused."""
        verdict, message = self.failure or (verdict, message)
        if len(message) > _LONGEST_MESSAGE:
            half = _LONGEST_MESSAGE // 2
            message = f"{message[:half]}\n...\n{message[-half:]}"
        return CaseResult(
            verdict=verdict,
            message=message.rstrip().encode(errors="backslashreplace").decode(),
            stdout=self._stdout,
            stderr=self._stderr,
            usage=self._usage,
        )

    def _remaining(self) -> Limits:
        limits, used = self._limits, self._usage
        rest = {
            "cpu_time": limits.cpu_time and max(limits.cpu_time - used.cpu_time, 1e-3),
            "output": limits.output and limits.output - self._printed,
            "operations": limits.operations and max(limits.operations - (used.operations or 0), 0),
        }
        # The constructor's checks would cost more than a small call.
        return limits._replace(**rest, _given=limits._given | rest)

    def _count(self, result: Result) -> Result:
        earlier, latest = self._usage, result.usage
        counts = [each.operations for each in (earlier, latest) if each.operations is not None]
        self._usage = Usage(
            wall_time=earlier.wall_time + latest.wall_time,
            cpu_time=earlier.cpu_time + latest.cpu_time,
            peak_memory=max(earlier.peak_memory, latest.peak_memory),
            operations=sum(counts) if counts else None,
        )
        self._printed += max(len(result.stdout), len(result.stderr))
        self._stdout += result.stdout[: _KEPT_OUTPUT - len(self._stdout)]
        self._stderr += result.stderr[: _KEPT_OUTPUT - len(self._stderr)]
        self.failure = failure_of(result)
        cpu_time, output = self._limits.cpu_time, self._limits.output
        is_late = self.failure is not None and self.failure[0] == "time_limit"
        if output is not None and self._printed > output:
            self.failure = ("output_limit", f"It printed more than {output:,} characters.")
        elif cpu_time and self._usage.cpu_time >= cpu_time and (is_late or not self.failure):
            # The engine samples, so a request can end between its limit and the next look.
            self.failure = ("time_limit", f"It used more than {cpu_time:g} s of CPU time.")
        elif result.is_final_answer:
            self.failure = ("runtime_error", "It called final_answer.")
        return result


class Solution:
    """Compiled once as a script, or loaded once as a module, for `uses` cases."""

    def __init__(
        self,
        open_session: Callable[..., Session],
        source: str,
        files: Mapping[str, str | bytes],
        limits: Limits,
        *,
        is_script: bool,
        uses: int,
    ) -> None:
        self._open_session, self._source, self._files = open_session, source, files
        self._limits, self._is_script, self._forks = limits, is_script, uses > 1
        self._parent: GradingRunner | None = None
        self._prepared: Result | None = None
        """What counts for every case: the loading, or a failure to compile."""

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        if self._forks:
            parent = self._parent = self._parent or self._prepare()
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
            runner = self._prepare()
        with runner:
            yield Trial(runner, self._limits, self._prepared)

    def close(self) -> None:
        if self._parent is not None:
            self._parent.session.close()

    def _prepare(self) -> GradingRunner:
        session = self._open_session(limits=self._limits, rollback=self._forks)
        runner = GradingRunner(session, self._files)
        try:
            if not self._is_script:
                call_trusted(runner, f"{GUEST}.solution.prepare")
                self._prepared = runner.run(self._source, is_last=False)
            elif self._forks:
                compiled = runner.run(self._source, script=Script(compile_only=True), is_last=False)
                self._prepared = None if compiled.ok else compiled
        except BaseException:
            session.close()
            raise
        return runner
