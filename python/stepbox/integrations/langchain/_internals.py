"""Guesses at the internals of LangChain and LangGraph."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, Tool

from stepbox.integrations._conversations.registry import Run

SCRATCHPAD, CALL = "__pregel_scratchpad", "__pregel_call"
_REVIEW_MODULE = "langchain.agents.middleware.human_in_the_loop"
_REVIEW_CHANNEL = "hitl_edited_tool_calls"


def is_graphs(kind: object, name: str) -> bool:
    """Whether `kind` is this class of LangGraph's, which need not be installed."""
    base = getattr(sys.modules.get("langgraph.prebuilt"), name, None)
    return base is not None and isinstance(kind, type) and issubclass(kind, base)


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
    while inspect.isfunction(inner := _enclosed(writer, "stream_writer")) and inner is not writer:
        writer = inner
    # A checkpoint for each enclosing graph, outermost first. A @task repeats that of its own graph.
    latest = list(checkpoints.values())[-1]
    return Run(writer, next(place for place, each in checkpoints.items() if each == latest))


def _enclosed(function: Any, name: str) -> Any:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells[name].cell_contents if name in cells else None


def graph_task() -> tuple[str, str] | None:
    """The ids of this task of a graph and of the graph's step. Both outlast an interrupt."""
    config = var_child_runnable_config.get() or {}
    settings = config.get("configurable", {})
    if SCRATCHPAD not in settings:
        return None
    return settings.get("checkpoint_ns", ""), str(settings.get("checkpoint_map"))


def task_scheduler(settings: dict[str, Any]) -> Any:
    """The method of the graph's run by which a `@task` is started, or None.

    Assumes that it is bound into a `partial`, and that whatever wraps that encloses it as `call`.
    """
    call = settings.get(CALL)
    while inspect.isfunction(call):
        call = _enclosed(call, "call")
    schedule = getattr(call, "keywords", {}).get("schedule_task")
    return getattr(schedule, "__wrapped__", schedule)


def graph_loop(settings: dict[str, Any]) -> Any:
    """The object that runs the graph of the task with these settings, or None."""
    loop = getattr(task_scheduler(settings), "__self__", None)
    needed = ("nodes", "channels", "input", "is_nested", "config")
    return loop if all(hasattr(loop, name) for name in needed) else None


def review_middleware() -> list[Any] | None:
    """Each `HumanInTheLoopMiddleware` of the graph that runs this task. None if that is unknown.

    Assumes that each has a node, which runs its `after_model`, and a channel.
    """
    if (module := sys.modules.get(_REVIEW_MODULE)) is None:
        return []
    config: Any = var_child_runnable_config.get()
    if (run := graph_loop(config["configurable"])) is None:
        return None
    methods = [getattr(node.bound, "func", None) for node in run.nodes.values()]
    owners = [each.__self__ for each in methods if inspect.ismethod(each)]
    found = {id(each): each for each in owners if isinstance(each, module.HumanInTheLoopMiddleware)}
    return None if not found and _REVIEW_CHANNEL in run.channels else list(found.values())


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
