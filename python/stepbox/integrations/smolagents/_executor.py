"""The executor of a CodeAgent, and giving one to every agent of a team."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from smolagents import CodeAgent, MultiStepAgent
from smolagents import local_python_executor as local
from smolagents.remote_executors import RemotePythonExecutor
from smolagents.utils import BASE_BUILTIN_MODULES

from stepbox import Limits, Opaque, Policy, Pool, Result, SandboxError, StepError
from stepbox._host.extension import names, require_flag
from stepbox.integrations.smolagents._agents import calling_agent, hook, team
from stepbox.integrations.smolagents._callables import is_tool
from stepbox.integrations.smolagents._evaluate import confined_interpreter
from stepbox.integrations.smolagents._internals import is_unconfined_interpreter
from stepbox.integrations.smolagents._interpreter import Interpreter
from stepbox.integrations.smolagents._modules import require_installed
from stepbox.integrations.smolagents._outputs import as_the_code_prints, encodable
from stepbox.integrations.smolagents._pictures import show_to
from stepbox.integrations.smolagents._sandbox import Sandbox
from stepbox.integrations.smolagents._state import BOOKKEEPING, State
from stepbox.integrations.smolagents._warnings import warn

Agent = TypeVar("Agent")


class StepboxExecutor(local.PythonExecutor):  # type: ignore[misc]
    """Takes the place of LocalPythonExecutor: `CodeAgent(..., executor=StepboxExecutor())`.

    Without an import list or a print limit, it takes those of the agent that runs it. `limits`,
    `policy`, `workspace` and `on_output` are those of stepbox.Session, and a `timeout` or `output`
    given in `limits` wins over `timeout_seconds` or `max_print_outputs_length`. With `images`,
    the model sees a step's pictures. Otherwise it is told of them.
    """

    __module__ = "stepbox.integrations.smolagents"

    def __init__(
        self,
        additional_authorized_imports: Iterable[str] | None = None,
        max_print_outputs_length: int | None = None,
        additional_functions: dict[str, Callable[..., Any]] | None = None,
        timeout_seconds: float | None = local.MAX_EXECUTION_TIME_SECONDS,
        *,
        limits: Limits | None = None,
        policy: Policy | None = None,
        workspace: str | os.PathLike[str] | None = None,
        pool: Pool | None = None,
        on_output: Callable[..., object] | None = None,
        images: bool = False,
    ) -> None:
        sandbox = self._sandbox = Sandbox(limits, policy, workspace, pool, on_output)
        self._interpreter = Interpreter(sandbox)
        self.images = require_flag("images", images)
        self._managed: list[Any] = []
        self._warned: set[str] = set()
        self._stepping_agent: int | None = None

        imports = list(names("additional_authorized_imports", additional_authorized_imports))
        if pool is None:  # A pool may have another interpreter, with other packages.
            require_installed(imports)
        self.additional_authorized_imports = imports
        self.authorized_imports = sorted({*BASE_BUILTIN_MODULES, *imports})
        self._takes_agents_imports = additional_authorized_imports is None

        given = sandbox.given_limits
        if "output" in given:
            max_print_outputs_length = 2**62 if given["output"] is None else given["output"]
        self._takes_agents_length = max_print_outputs_length is None
        if max_print_outputs_length is None:
            max_print_outputs_length = local.DEFAULT_MAX_LEN_OUTPUT
        self.max_print_outputs_length: int = max_print_outputs_length
        self.timeout_seconds: float | None = given.get("timeout", timeout_seconds)
        # Raises now for a value that would otherwise fail each step, where only the model sees it.
        Limits(timeout=self.timeout_seconds, output=self.max_print_outputs_length)

        self.additional_functions = additional_functions or {}
        self.static_tools: dict[str, Any] | None = None
        self.custom_tools: dict[str, Any] = {}
        with sandbox.turn():
            self._bind(afresh=True)

    @property
    def state(self) -> State:
        """The code's variables, copied as they are read and written, and the last step's logs."""
        return self._interpreter.state

    @state.setter
    def state(self, values: Mapping[str, Any]) -> None:
        if values is not self.state:
            self.state.clear()
            self.send_variables(values)

    @property
    def workspace(self) -> Path:
        """The code's working folder."""
        return self._sandbox.session.workspace

    @property
    def last_result(self) -> Result | None:
        """All about the last step, such as its plots in `images`."""
        return self._interpreter.last_result

    @property
    def saved_files(self) -> dict[str, Path]:
        """Lasting copies of the files that final answers named in a private workspace."""
        return self._interpreter.saved_files

    def send_variables(self, variables: Mapping[str, Any]) -> None:
        """Copy variables in. An unchanged one that was sent before keeps the code's edits."""
        with self._sandbox.turn():
            if (agent := calling_agent(self, "run")) is not None:
                self._agree_with(agent)
            self._sandbox.authorize(self.authorized_imports)
            self.state.merge(variables)
            self._bind()

    def send_tools(self, tools: Mapping[str, Any]) -> None:
        """Replace the tools. Those that would run the model's code unconfined get a sandbox."""
        agent = calling_agent(self, "run")
        with self._sandbox.turn():
            self._managed = [member for member in team(tools.values()) if member is not agent]
            for member in self._managed:
                if _confine(member, self._sandbox.options, self, taken=[self]):
                    warn(
                        f"The managed agent {member.name!r} had no sandbox of its own, so it has "
                        "been given one. protect(agent) does that without this warning."
                    )
            confined = {name: self._confined(name, tool) for name, tool in tools.items()}
            if agent is not None:  # interrupt() looks in agent.tools, and a warning comes once.
                agent.tools.update({name: confined[name] for name in agent.tools.keys() & confined})
            self.static_tools = {**local.BASE_PYTHON_TOOLS, **confined, **self.additional_functions}
            self._bind(afresh=True)

    def __call__(self, code_action: str) -> Any:
        """Run one step. Raises InterpreterError or ExecutionTimeoutError if it fails."""
        agent = calling_agent(self, "step")
        with self._sandbox.turn():
            self._interpreter.clear_logs()
            self._interpreter.shows_images = shows_images = self.images and agent is not None
            earlier = self.last_result
            self._stepping_agent = None if agent is None else id(agent)
            if agent is not None and agent.interrupt_switch:
                raise local.InterpreterError("This step was not run: the agent was interrupted.")
            try:
                self._bind()
                output, is_final_answer = self._interpreter.run(
                    code_action, self.max_print_outputs_length, self.timeout_seconds
                )
            except SandboxError:
                # The agent will only show it to the model, which can do nothing about it.
                logging.getLogger("stepbox").exception("The sandbox could not run a step")
                raise
            finally:
                if shows_images and (last := self.last_result) and last is not earlier:
                    show_to(agent, last)
            logs, result = str(self.state["_print_outputs"]), self.last_result
        if agent is not None and not is_final_answer:
            output = encodable(as_the_code_prints(output, result))
        return local.CodeOutput(output=output, logs=logs, is_final_answer=is_final_answer)

    def cancel(self) -> None:
        """Stop the step that is running, if any. Safe from any thread."""
        self._sandbox.cancel()

    def _interrupt(self, agent: object) -> None:
        """Cancel, unless the step is that of another agent: copies share their executor."""
        if self._stepping_agent in (None, id(agent)):
            self.cancel()

    def cleanup(self) -> None:
        """End the session, and those of managed agents. Any later use starts a new one."""
        for agent in self._managed:
            if isinstance(executor := getattr(agent, "python_executor", None), StepboxExecutor):
                executor._sandbox.close()
        self._sandbox.close()

    def __enter__(self) -> StepboxExecutor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup()

    def _bind(self, *, afresh: bool = False) -> None:
        static = {**(self.static_tools or {}), **self.additional_functions}
        in_host = self._interpreter.bind(
            static, self.custom_tools, self.authorized_imports, afresh=afresh
        )
        for name, function in {**self.additional_functions, **self.state.functions()}.items():
            if name in in_host and name not in self._warned and not is_tool(function):
                self._warned.add(name)
                warn(
                    f"The function {name!r} runs in the host, outside the sandbox, with arguments "
                    "that the model chooses. If that is meant, make it a tool."
                )

    def _confined(self, name: str, tool: Any) -> Any:
        if not is_unconfined_interpreter(tool):
            return tool
        warn(
            f"The tool {name!r} would run the model's code in the host, so it has been given a "
            "sandbox. protect(agent) does that without this warning."
        )
        return confined_interpreter(tool, **self._sandbox.options)

    def _agree_with(self, agent: Any) -> None:
        """Take over the agent's print limit and imports, which smolagents does not pass on."""
        if self._takes_agents_length and agent.max_print_outputs_length is not None:
            self.max_print_outputs_length = agent.max_print_outputs_length
            self._takes_agents_length = False
        allowed = [*self.authorized_imports, *(self._sandbox.policy.imports or ())]
        missing = [
            name
            for name in agent.authorized_imports
            if not any(_covers(pattern, name) for pattern in allowed)
        ]
        if self._takes_agents_imports:
            self.authorized_imports += missing
            self.additional_authorized_imports += missing
        elif missing:
            warn(
                f"The agent's prompt says that it may import {missing}, which its executor "
                "refuses. Give StepboxExecutor the same list, or none."
            )


def _covers(pattern: str, name: str) -> bool:
    return pattern == "*" or f"{name}.".startswith(pattern.removesuffix(".*") + ".")


def protect(
    agent: Agent,
    *,
    limits: Limits | None = None,
    policy: Policy | None = None,
    workspace: str | os.PathLike[str] | None = None,
    pool: Pool | None = None,
    on_output: Callable[..., object] | None = None,
    images: bool = False,
) -> Agent:
    """Run all the code of `agent`, and of the agents that it manages, in sandboxes. Returns it.

    Each CodeAgent gets its own StepboxExecutor with the settings of the executor that it had, and
    all share one workspace. `agent.interrupt()` then cancels the running step. With `images`,
    their models see the pictures that the code draws.
    """
    require_flag("images", images)
    if not isinstance(agent, MultiStepAgent):
        raise TypeError(f"protect takes an agent of smolagents, not {type(agent).__name__}")
    given: dict[str, Any] = {
        "limits": limits,
        "policy": policy,
        "workspace": workspace,
        "pool": pool,
        "on_output": on_output,
    }
    given = {name: value for name, value in given.items() if value is not None}
    Sandbox(**given)  # Bad options must not leave a team half changed.
    home: StepboxExecutor | None = None
    taken: list[object] = []
    members = team([agent])
    for member in members:
        executor = getattr(member, "python_executor", None)
        model = executor if isinstance(executor, StepboxExecutor) else home
        saw_images = isinstance(executor, StepboxExecutor) and executor.images
        options = {**(model._sandbox.options if model else {}), **given}
        if given and isinstance(executor, StepboxExecutor):
            taken.append(executor)
        _confine(member, options, home, taken)
        hook(member, partial(_new_executor, options))
        if isinstance(executor := getattr(member, "python_executor", None), StepboxExecutor):
            executor._managed = team([member])[1:]
            executor.images = images or saw_images
            taken.append(executor)
            home = home or executor
    return agent


def _new_executor(options: dict[str, Any], agent: Any) -> StepboxExecutor:
    settings = {"max_print_outputs_length": agent.max_print_outputs_length}
    if agent.executor_type == "local":
        settings |= agent.executor_kwargs
    return StepboxExecutor(agent.additional_authorized_imports, **settings, **options)


def _confine(
    agent: Any, options: dict[str, Any], home: StepboxExecutor | None, taken: list[object]
) -> bool:
    """Give one agent what it lacks. Executors in `taken` are not its own. True if it lacked any."""
    interpreters = {
        name: confined_interpreter(tool, **options)
        for name, tool in agent.tools.items()
        if is_unconfined_interpreter(tool)
    }
    agent.tools.update(interpreters)
    old = getattr(agent, "python_executor", None)
    is_confined = isinstance(old, StepboxExecutor | RemotePythonExecutor) and old not in taken
    if not isinstance(agent, CodeAgent) or is_confined:
        return bool(interpreters)
    new = _successor(agent, old, options)
    if home is not None and options.get("workspace") is None:
        new._sandbox.share_workspace_of(home._sandbox)
    if home is None or old is not home:
        _take_variables(new, old, agent)
    agent.python_executor = new
    hook(agent, partial(_new_executor, options))
    return True


def _successor(agent: Any, old: Any, options: dict[str, Any]) -> StepboxExecutor:
    length = getattr(old, "max_print_outputs_length", None)
    if length in (None, local.DEFAULT_MAX_LEN_OUTPUT):
        length = agent.max_print_outputs_length
    new = StepboxExecutor(
        agent.additional_authorized_imports,
        length,
        getattr(old, "additional_functions", None),
        getattr(old, "timeout_seconds", local.MAX_EXECUTION_TIME_SECONDS),
        **options,
    )
    # Users add to either list after the agent is made.
    theirs = getattr(old, "authorized_imports", ()) if not isinstance(old, StepboxExecutor) else ()
    new.authorized_imports = sorted({*new.authorized_imports, *agent.authorized_imports, *theirs})
    new._takes_agents_imports = True
    return new


def _take_variables(new: StepboxExecutor, old: Any, agent: Any) -> None:
    """Copy to `new` the variables that were sent to `old` directly, or made by earlier runs."""
    state = getattr(old, "state", None)
    earlier = {**getattr(old, "custom_tools", {}), **(state.copy() if state else {})}
    lost = []
    for name, value in earlier.items():
        if name in BOOKKEEPING or name in agent.state:
            continue
        # A function that the model wrote is a closure of the unconfined interpreter.
        if isinstance(value, Opaque) or getattr(value, "__module__", None) == local.__name__:
            lost.append(name)
            continue
        try:
            new.send_variables({name: value})
        except (TypeError, StepError):
            new.state.in_host.pop(name, None)
            lost.append(name)
    if lost:
        warn(f"These names of the agent's earlier executor cannot be copied, and are gone: {lost}")
