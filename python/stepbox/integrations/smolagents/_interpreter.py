"""One step by smolagents' rules: what StepboxExecutor and evaluate_python_code share."""

import builtins
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from smolagents import CodeAgent, Tool
from smolagents.local_python_executor import PrintContainer

from stepbox import Limits, Result, StepError
from stepbox._host.extension import shown_value
from stepbox.integrations.smolagents import _callables
from stepbox.integrations.smolagents._errors import translate
from stepbox.integrations.smolagents._files import save_named_files
from stepbox.integrations.smolagents._handles import keep_handles, mask_reports
from stepbox.integrations.smolagents._outputs import logs_of, printable
from stepbox.integrations.smolagents._sandbox import Sandbox
from stepbox.integrations.smolagents._state import State

_Named = Mapping[str, Any]
_DEFAULTS = Limits()


class Interpreter:
    """Hold the sandbox's turn around every use."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.state = State(sandbox)
        self.last_result: Result | None = None
        self.shows_images = False
        self.saved_files: dict[str, Any] = {}
        self._bound: dict[str, Any] = {}
        self._in_host: set[str] = set()
        self._protected: list[str] = []

    def bind(
        self, static: _Named, custom: _Named, imports: Iterable[str], *, afresh: bool = False
    ) -> set[str]:
        """Make these the code's tools. Returns the names of those that run in the host."""
        self.sandbox.authorize(imports)
        variables = self.state.functions()
        static = {
            name: value
            for name, value in static.items()
            if not _callables.is_base(name, value) and name not in variables
        }
        named = {
            name: value
            for name, value in {**custom, **static, **variables}.items()
            if name not in self.sandbox.copies and not _callables.is_base(name, value)
        }
        self._protected = [name for name in static if name in named]
        if afresh or _identities(named) != _identities(self._bound):
            self._install(named, imports)
            self._bound = named
        return self._in_host

    def _install(self, named: dict[str, Any], imports: Iterable[str]) -> None:
        tools: dict[str, Callable[..., Any]] = {}
        provided: dict[str, tuple[str, object]] = {}
        for name, value in named.items():
            if not (isinstance(name, str) and name.isidentifier()):
                continue
            if vars(builtins).get(name, self) is value:
                continue
            # What a final_answer tool returns is the answer, so it is a tool whatever it is.
            own = None if name == "final_answer" else _callables.workers_own(value, imports)
            if own is not None:
                provided[name] = own
            elif isinstance(value, Tool):
                tools[name] = _callables.as_function(value)
            elif isinstance(value, CodeAgent):
                tools[name] = keep_handles(value, self.sandbox)
            elif callable(value):
                tools[name] = value
            else:
                provided[name] = "value", value
        if "final_answer" in tools:
            tools["final_answer"] = mask_reports(tools["final_answer"], self.sandbox)
        self.sandbox.bind(tools, provided)
        self._in_host = set(tools)

    def clear_logs(self, logs: Any = None) -> None:
        self.state.in_host["_print_outputs"] = PrintContainer() if logs is None else logs
        self.state.in_host["_operations_count"] = {"counter": 0}

    def run(self, code: str, log_length: int, timeout: float | None) -> tuple[Any, bool]:
        """The output, and whether it is the final answer. The logs are in `state` either way."""
        sandbox = self.sandbox
        limits = self._step_limits(log_length, timeout)
        result = self.last_result = sandbox.run(code, limits, self._protected)
        value = result.value if result.is_final_answer else shown_value(result)[0]
        if result.is_final_answer and sandbox.given_workspace is None and not sandbox.is_managed:
            value = self._save_files(value)
        notes, sandbox.notes = sandbox.notes, []
        self.state.in_host["_print_outputs"].value = logs_of(
            result, log_length, notes, self.shows_images
        )
        self.state.in_host["_operations_count"]["counter"] = result.usage.operations or 0
        if result.error is not None:
            raise translate(
                result.error, limits, lambda top, line: sandbox.locate(code, top, line)
            ) from StepError(result.error, result)
        return printable(value, result.is_final_answer), result.is_final_answer

    def _step_limits(self, log_length: int, timeout: float | None) -> Limits:
        given, total = self.sandbox.given_limits, _DEFAULTS.total_timeout
        # A user who allows a step more time, or any time, must not meet a default below that.
        total = None if timeout is None or total is None else max(total, timeout)
        fields: dict[str, Any] = {"total_timeout": total, "cpu_time": _DEFAULTS.cpu_time, **given}
        fields.update(timeout=timeout, output=log_length)
        return Limits(**fields)

    def _save_files(self, answer: Any) -> Any:
        try:
            answer, saved = save_named_files(answer, self.sandbox)
        except (OSError, ValueError, RecursionError) as fault:
            self.sandbox.notes.append(f"Warning: the answer's files could not be saved: {fault}")
            return answer
        self.saved_files.update(saved)
        self.sandbox.notes += [f"Note: {name} is saved as {path}" for name, path in saved.items()]
        return answer


def _identities(named: Mapping[str, Any]) -> dict[str, int]:
    return {name: id(value) for name, value in named.items()}
