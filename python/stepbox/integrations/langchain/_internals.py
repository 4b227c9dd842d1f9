"""Guesses at the internals of LangChain and LangGraph."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, Tool

from stepbox.integrations._conversations.registry import Run

_SCRATCHPAD, _SEND = "__pregel_scratchpad", "__pregel_send"


def graph_run() -> Run | None:
    """The run of a graph that this call is part of.

    Assumes that a run makes a stream writer of its own or inherits its caller's, and that a node's
    timeout wraps that in a closure. If not, the model is told that its variables are gone.
    """
    if (graphs := sys.modules.get("langgraph.config")) is None:
        return None
    try:
        writer = graphs.get_stream_writer()
        checkpoints = graphs.get_config()["configurable"].get("checkpoint_map") or {"": None}
    except (RuntimeError, KeyError):
        return None
    # A writer that is no closure would be every run's.
    if not inspect.isfunction(writer) or "<locals>" not in writer.__qualname__:
        return None
    while inspect.isfunction(inner := _wrapped_writer(writer)) and inner is not writer:
        writer = inner
    # A checkpoint for each enclosing graph, outermost first. A @task repeats that of its own graph.
    latest = list(checkpoints.values())[-1]
    return Run(writer, next(place for place, each in checkpoints.items() if each == latest))


def _wrapped_writer(writer: Any) -> Any:
    cells = dict(zip(writer.__code__.co_freevars, writer.__closure__ or (), strict=True))
    return cells["stream_writer"].cell_contents if "stream_writer" in cells else None


def graph_task() -> tuple[str, str] | None:
    """The ids of this task of a graph and of the graph's step. Both outlast an interrupt."""
    config = var_child_runnable_config.get() or {}
    settings = config.get("configurable", {})
    if _SCRATCHPAD not in settings:
        return None
    return settings.get("checkpoint_ns", ""), str(settings.get("checkpoint_map"))


@contextlib.contextmanager
def own_interrupts(answers: list[Any]) -> Iterator[None]:
    """Gives the calls of `interrupt` within the block these answers, and none of the task's.

    LangGraph hands a task's answers out by position. A call that is replayed asks nothing, so the
    next call would take its approval. Assumes that `interrupt` reads them from the scratchpad.
    """
    config: Any = var_child_runnable_config.get()
    settings, latest = config["configurable"], answers[-1:]
    send = settings[_SEND]

    def get_latest(consume: bool = False) -> Any:
        return (latest.pop() if consume else latest[0]) if latest else None

    scratchpad = dataclasses.replace(
        settings[_SCRATCHPAD],
        interrupt_counter=itertools.count().__next__,
        resume=answers[:-1],
        get_null_resume=get_latest,
    )
    changes = {
        _SCRATCHPAD: scratchpad,
        _SEND: lambda writes: send([each for each in writes if each[0] != "__resume__"]),
    }
    token = var_child_runnable_config.set(config | {"configurable": settings | changes})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def implementations(tool: BaseTool) -> tuple[Any, Any]:
    """The tool's blocking and async functions, each None if it has none.

    A subclass must define `_run`, so one that is only async defines it to raise, and old ones do
    that with `_arun`. If such a stub is not recognised, the code gets its error.
    """
    if isinstance(tool, Tool | StructuredTool) and (tool.func or tool.coroutine):
        return tool.func, tool.coroutine
    has_async = type(tool)._arun is not BaseTool._arun and _can_return(tool._arun)
    has_blocking = not has_async or _can_return(tool._run)
    return (tool._run if has_blocking else None), (tool._arun if has_async else None)


def _can_return(method: Any) -> bool:
    function = inspect.unwrap(getattr(method, "__func__", method))
    return not inspect.isfunction(function) or any(
        each.opname in ("RETURN_VALUE", "RETURN_CONST") for each in dis.get_instructions(function)
    )


def recording_results(tool: BaseTool, results: list[Any]) -> BaseTool:
    """A copy that appends what it returns to `results`.

    A call with an id gives its result as text, and the code needs the value. Assumes that `run`
    looks `_run` and `_arun` up on the instance. If not, the code gets that text.
    """

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        results.append(tool._run(*args, **kwargs))
        return results[-1]

    @functools.wraps(tool._arun)
    async def run_async(*args: Any, **kwargs: Any) -> Any:
        results.append(await tool._arun(*args, **kwargs))
        return results[-1]

    copy = tool.model_copy()
    vars(copy).update(_run=run, _arun=run_async)
    return copy
