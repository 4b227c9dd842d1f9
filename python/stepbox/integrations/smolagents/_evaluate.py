"""smolagents' `evaluate_python_code`, and the tool that is built on it."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, MutableMapping
from typing import Any

from smolagents import local_python_executor as local
from smolagents.utils import BASE_BUILTIN_MODULES

from stepbox import Opaque, StepError
from stepbox.integrations.smolagents._copies import Copy
from stepbox.integrations.smolagents._interpreter import Interpreter
from stepbox.integrations.smolagents._sandbox import Sandbox
from stepbox.integrations.smolagents._state import (
    is_copied,
    is_variable,
    list_variables,
    read,
    stand_in,
)

# Variables of only these types need no session to live on.
_SCALARS = (type(None), bool, int, float, complex, str, bytes)


class _Logs(local.PrintContainer):  # type: ignore[misc]
    """The logs in a caller's `state`. They hold its session too, which so needs no key there."""

    def __init__(self) -> None:
        super().__init__()
        self.interpreter: Interpreter | None = None
        self.state_id = 0
        # What `state` held for each variable when the last call ended.
        self.shown: dict[str, Copy] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return local.PrintContainer, (), {"value": self.value}


class Evaluator:
    """`evaluate_python_code`, with the options of a sandbox and a way to cancel."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._running: set[Sandbox] = set()

    def cancel(self) -> None:
        for sandbox in list(self._running):
            sandbox.cancel()

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, bool]:
        call = inspect.signature(evaluate_python_code).bind(*args, **kwargs)
        call.apply_defaults()
        code, static_tools, custom_tools, state, imports, log_length, timeout = call.args
        variables = {} if state is None else state
        logs = self._resume(variables)
        interpreter = logs.interpreter = logs.interpreter or Interpreter(Sandbox(**self._options))
        sandbox, imports = interpreter.sandbox, list(imports)
        timeout = sandbox.given_limits.get("timeout", timeout)
        with sandbox.turn():
            interpreter.clear_logs(logs)
            variables["_print_outputs"] = logs
            variables["_operations_count"] = interpreter.state.in_host["_operations_count"]
            sandbox.authorize(imports)
            _copy_in(interpreter, variables, logs.shown)
            interpreter.bind(static_tools or {}, custom_tools or {}, imports)
            self._running.add(sandbox)
            try:
                return interpreter.run(code, log_length, timeout)
            finally:
                self._running.discard(sandbox)
                # This breaks a cycle, so that the session ends as soon as the caller drops `state`.
                interpreter.clear_logs()
                if state is None or not _copy_out(interpreter, state, logs.shown):
                    sandbox.close()
                    logs.interpreter, logs.shown = None, {}

    @staticmethod
    def _resume(state: MutableMapping[str, Any]) -> _Logs:
        logs, earlier = _Logs(), state.get("_print_outputs")
        logs.state_id = id(state)
        # A copy of the dictionary must not reach the original's variables.
        if isinstance(earlier, _Logs) and earlier.state_id == id(state):
            logs.interpreter, logs.shown = earlier.interpreter, earlier.shown
            earlier.interpreter = None
        return logs


def _copy_in(
    interpreter: Interpreter, state: MutableMapping[str, Any], shown: dict[str, Copy]
) -> None:
    """Give the worker what the caller has changed in `state` since the last call."""
    removed = shown.keys() - state.keys()
    interpreter.sandbox.delete(removed)
    for name in interpreter.state.functions().keys() - state.keys():
        del interpreter.state.in_host[name]
    changed = {
        name: value
        for name, value in state.items()
        if is_variable(name)
        and not isinstance(value, Opaque)
        and not (name in shown and shown[name].is_same(Copy(value)))
    }
    for name in changed:
        interpreter.sandbox.copies.pop(name, None)
    interpreter.state.merge(changed)


def _copy_out(
    interpreter: Interpreter, state: MutableMapping[str, Any], shown: dict[str, Copy]
) -> bool:
    """Update `state`. Returns whether the worker holds anything that `state` cannot."""
    sandbox = interpreter.sandbox
    try:
        entries = list_variables(sandbox)
    except StepError:
        return True
    shown.clear()
    for name in [name for name in state if is_copied(name, state[name]) and name not in entries]:
        del state[name]
    can_copy = True
    for name, (type_name, is_original) in entries.items():
        value = stand_in(type_name)
        try:
            value = read(sandbox, name, type_name, is_original) if can_copy else value
        except StepError:
            # Copying hit a limit. The other variables get stand-ins, and do not wait for it again.
            can_copy = False
        shown[name] = Copy(value)
        if name in state and (before := Copy(state[name])).is_equal(shown[name]):
            shown[name] = before
        state[name] = shown[name].value
    return not all(type(each.value) in _SCALARS for each in shown.values())


def evaluate_python_code(
    code: str,
    static_tools: dict[str, Callable[..., Any]] | None = None,
    custom_tools: dict[str, Callable[..., Any]] | None = None,
    state: dict[str, Any] | None = None,
    authorized_imports: list[str] = BASE_BUILTIN_MODULES,
    max_print_outputs_length: int = local.DEFAULT_MAX_LEN_OUTPUT,
    timeout_seconds: float | None = local.MAX_EXECUTION_TIME_SECONDS,
) -> tuple[Any, bool]:
    """Run `code` in a sandbox. Returns its output, and whether that is a final answer.

    `state` gives the variables and is updated with copies of them, and with the logs under
    "_print_outputs". Functions and modules stay in the sandbox for the next call with that `state`.
    """
    return Evaluator()(**locals())


def confined_interpreter(tool: Any, **options: Any) -> Any:
    """A copy of `tool` that runs code in a sandbox. It keeps its class, so it can be saved."""
    confined = copy.copy(tool)
    confined.python_evaluator = Evaluator(**options)
    return confined
