"""Keeps exposed objects behind their handles between agents, since one may hold a secret."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from stepbox import Opaque
from stepbox._host.extension import Exposed, Handles, handles_of
from stepbox.integrations.smolagents._sandbox import Sandbox


def _replace(value: Any, handles: Handles, change: Callable[[Exposed], object]) -> Any:
    if not handles:
        return value
    if (exposed := handles.find(value)) is not None:
        return change(exposed)
    if type(value) in (list, tuple):
        return type(value)(_replace(item, handles, change) for item in value)
    if type(value) is dict:
        return {key: _replace(item, handles, change) for key, item in value.items()}
    return value


def _stand_in(exposed: Exposed) -> Opaque:
    return Opaque(exposed.type_name, f"<handle to {exposed.type_name}>")


def mask_reports(final_answer: Callable[..., Any], sandbox: Sandbox) -> Callable[..., Any]:
    """Hide exposed objects in a managed agent's answer, which its manager's model reads."""
    owner = weakref.proxy(sandbox)

    @functools.wraps(final_answer, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        answer = final_answer(*args, **kwargs)
        if not owner.is_managed:
            return answer
        return _replace(answer, handles_of(owner.session), _stand_in)

    return call


def keep_handles(agent: Any, sandbox: Sandbox) -> Callable[..., Any]:
    """Calls a managed CodeAgent, whose code then gets a handle where its manager's had one."""
    manager = weakref.proxy(sandbox)

    def call(task: Any, **options: Any) -> Any:
        handles = handles_of(manager.session)
        task, options = _replace((task, options), handles, lambda exposed: exposed)
        return agent(task, **options)

    call.__name__ = call.__qualname__ = agent.name or "agent"
    call.__doc__ = agent.description
    return call
