"""Finding agents, and the few methods of theirs that an executor cannot reach."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from smolagents import MultiStepAgent

from stepbox.integrations.smolagents._evaluate import Evaluator
from stepbox.integrations.smolagents._internals import STEP_METHOD, agent_in_frames
from stepbox.integrations.smolagents._warnings import warn

# The protected agent whose method is running, and whether that is a "run" or one "step" of it.
_caller: ContextVar[tuple[Any, str]] = ContextVar("stepbox_smolagents_caller", default=(None, ""))


def calling_agent(executor: object, doing: str) -> Any:
    """The CodeAgent whose "run" or "step" has called `executor`, or None. smolagents hides it."""
    agent, its_doing = _caller.get()
    if getattr(agent, "python_executor", None) is executor:
        return agent if its_doing == doing else None
    return agent_in_frames(executor)


def _as_caller(agent: Any, doing: str, action: Callable[[], Any]) -> Any:
    token = _caller.set((agent, doing))
    try:
        return action()
    finally:
        _caller.reset(token)


def team(candidates: Iterable[object]) -> list[Any]:
    """The agents among `candidates` and all that they manage, each once, managers first."""
    found: dict[int, Any] = {}
    pending = list(candidates)
    while pending:
        agent = pending.pop(0)
        if isinstance(agent, MultiStepAgent) and id(agent) not in found:
            found[id(agent)] = agent
            pending += agent.managed_agents.values()
    return list(found.values())


def hook(agent: Any, create_executor: Callable[[Any], object]) -> None:
    if not hasattr(agent, "_create_protected_executor"):
        agent.__class__ = _protected(agent.__class__)
    agent._create_protected_executor = create_executor


@functools.cache
def _protected(base: Any) -> type:
    """A subclass, whose methods also serve a copy of the agent, as the instance's own would not."""

    class Protected(base):  # type: ignore[misc]
        _unprotected = base
        _create_protected_executor: Any = None

        def run(self, *args: Any, **kwargs: Any) -> Any:
            return _as_caller(self, "run", functools.partial(super().run, *args, **kwargs))

        def _step_events(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
            events = getattr(super(), STEP_METHOD)(*args, **kwargs)
            while (event := _as_caller(self, "step", lambda: next(events, None))) is not None:
                yield event

        def interrupt(self) -> None:
            """Interrupt the agent and those that it manages, and cancel their running steps."""
            for member in team([self]):
                getattr(member, "_unprotected", type(member)).interrupt(member)
            for member in team([self]):
                _cancel_code(member)

        def to_dict(self) -> Any:
            warn(
                "A saved agent does not record its sandbox, and runs unconfined when it is loaded. "
                "Load it with protect(CodeAgent.from_folder(...)), or from_dict or from_hub too."
            )
            return super().to_dict()

        def create_python_executor(self) -> Any:
            create = self._create_protected_executor
            return create(self) if create else super().create_python_executor()

    setattr(Protected, STEP_METHOD, Protected._step_events)
    # smolagents saves an agent under its class's name.
    Protected.__name__, Protected.__qualname__ = base.__name__, base.__qualname__
    Protected.__module__ = base.__module__
    return Protected


def _cancel_code(agent: Any) -> None:
    executor = getattr(agent, "python_executor", None)
    if interrupt := getattr(executor, "_interrupt", None):
        interrupt(agent)
    elif cancel := getattr(executor, "cancel", None):
        cancel()
    for tool in agent.tools.values():
        if isinstance(evaluator := getattr(tool, "python_evaluator", None), Evaluator):
            evaluator.cancel()
