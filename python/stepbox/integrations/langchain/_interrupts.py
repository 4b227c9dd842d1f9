"""Gives each call from the code its own share of a task of LangGraph, whose internals this uses.

LangGraph knows a task's answers, subgraphs and `@task`s by their positions. A call that is replayed
takes none, so the next call would get its approval or its result. Here they go by the call's id.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph import errors
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, interrupt

from stepbox.integrations.langchain._internals import CALL, SCRATCHPAD, graph_loop, task_scheduler

_SEND, _RESUME, _RESUME_MAP = "__pregel_send", "__resume__", "__pregel_resume_map"


class Question(GraphInterrupt):
    """An interrupt that the graph does not record. Its answer is for a scope, or for a subgraph."""

    def __init__(self, asked: Any, scope: str | None, subgraph: str | None) -> None:
        super().__init__()
        self.value = getattr(asked, "value", None)
        self.schema = getattr(asked, "response_schema", None)
        self.scope, self.subgraph = scope, subgraph


@dataclass
class Answers:
    """What one call has been told."""

    by_scope: dict[str, list[Any]]
    by_subgraph: dict[str, Any]
    """Only the latest, by the interrupt's id. A subgraph's checkpoints hold its earlier ones."""
    has_paused: bool


def _settings() -> dict[str, Any]:
    config: Any = var_child_runnable_config.get()
    return config["configurable"]  # type: ignore[no-any-return]


@contextlib.contextmanager
def _configured(changes: dict[str, Any]) -> Iterator[None]:
    config: Any = var_child_runnable_config.get()
    token = var_child_runnable_config.set(config | {"configurable": _settings() | changes})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _no_answer(consume: bool = False) -> None:
    return None


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7], "big")


@contextlib.contextmanager
def scope(name: str, answers: Answers) -> Iterator[None]:
    """Runs the block as if it were a task of its own. An interrupt leaves it as a `Question`."""
    settings, given, asked = _settings(), answers.by_scope.get(name, []), itertools.count()
    send = settings[_SEND]
    scratchpad = dataclasses.replace(
        settings[SCRATCHPAD],
        interrupt_counter=asked.__next__,
        subgraph_counter=itertools.count().__next__,
        resume=list(given),
        get_null_resume=_no_answer,
    )
    changes = {
        SCRATCHPAD: scratchpad,
        CALL: _task_starter(name, answers, settings),
        _SEND: lambda writes: send([each for each in writes if each[0] != _RESUME]),
        # The number joins the task's id, which a subgraph that remembers earlier calls drops.
        "checkpoint_ns": f"{settings['checkpoint_ns']}-{_number(name)}",
        "__pregel_resuming": answers.has_paused,
        _RESUME_MAP: answers.by_subgraph,
    }
    try:
        with _configured(changes):
            yield
    except Question:
        raise
    except GraphInterrupt as stop:
        # Parallel nodes ask one after another. A static breakpoint asks nothing.
        first = next(iter(stop.args[0]), None)
        if next(asked) > len(given):
            raise Question(first, name, None) from None
        raise Question(first, None, getattr(first, "id", None)) from None


def _task_starter(name: str, answers: Answers, settings: dict[str, Any]) -> Callable[..., Any]:
    call, numbers = settings[CALL], itertools.count()

    def start(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if (schedule := task_scheduler(settings)) is None:
            raise RuntimeError("with this version of LangGraph, a tool in code cannot run a @task")
        own_name = f"{name}/{next(numbers)}"

        @functools.wraps(schedule)
        def schedule_by_name(task: object, position: int, request: object) -> Any:
            return schedule(task, _number(own_name), request)

        # An enclosing scope's choice gives way to that of the scope that the task was started in.
        options.setdefault("schedule_task", schedule_by_name)
        return call(_in_scope(function, own_name, answers), *args, **options)

    return start


def _in_scope(function: Callable[..., Any], name: str, answers: Answers) -> Callable[..., Any]:
    def with_own_config(kwargs: dict[str, Any]) -> dict[str, Any]:
        config = kwargs.get("config")
        is_injected = isinstance(config, dict) and SCRATCHPAD in config.get("configurable", ())
        return kwargs | {"config": var_child_runnable_config.get()} if is_injected else kwargs

    def blocking(*args: Any, **kwargs: Any) -> Any:
        with scope(name, answers):
            return function(*args, **with_own_config(kwargs))

    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        with scope(name, answers):
            return await function(*args, **with_own_config(kwargs))

    is_async = inspect.iscoroutinefunction(function)
    return functools.wraps(function)(awaitable if is_async else blocking)


def task_answers() -> list[Any]:
    """The answers that this task has had, by position. `ask` adds to this very list."""
    return _settings()[SCRATCHPAD].resume  # type: ignore[no-any-return]


def ask(question: Any, schema: Any, first_open: int, interrupt_id: str | None) -> int:
    """Interrupts this task, unless it has an answer. Returns that answer's position.

    LangGraph gives an answer that it has used to a task's next question too: a bare one if the
    graph goes on with no input, and one for the task's first id if that is sent again. From the
    position `first_open` on, neither counts.
    """
    settings = _settings()
    scratchpad, by_id = settings[SCRATCHPAD], settings.get(_RESUME_MAP)
    position: int = scratchpad.interrupt_counter()
    changes: dict[str, Any] = {"interrupt_counter": lambda: position}
    if position >= first_open:
        if by_id and interrupt_id is not None and interrupt_id not in by_id:
            del scratchpad.resume[position:]
        if by_id or not _was_resumed_by_command(settings):
            changes["get_null_resume"] = _no_answer
    with _configured({SCRATCHPAD: dataclasses.replace(scratchpad, **changes)}):
        interrupt(question, **({"response_schema": schema} if schema else {}))
    return position


def _was_resumed_by_command(settings: dict[str, Any]) -> bool:
    """Whether this run of the graph, or of one around it, has an answer. True if unknown."""
    while (run := graph_loop(settings)) is not None:
        if isinstance(run.input, Command) and run.input.resume is not None:
            return True
        if not run.is_nested:
            return False
        settings = run.config["configurable"]
    return True


def is_invalid_answer(error: Exception) -> bool:
    """Whether an `interrupt` raised it for an answer that does not fit its `response_schema`."""
    return hasattr(errors, "is_invalid_resume") and errors.is_invalid_resume(error)


def withdraw_answer(position: int) -> None:
    """The task does not keep that answer, so its question can be answered again."""
    _settings()[_SEND]([(_RESUME, task_answers()[:position])])
