"""All that integrations may use beyond the public names."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from stepbox._engine.messages import Dialect as Dialect
from stepbox._host.async_session import AsyncSession
from stepbox._host.async_session import async_session_around as async_session_around
from stepbox._host.datasets.replies import Completion as Completion
from stepbox._host.datasets.replies import code_of as code_of
from stepbox._host.datasets.tasks import Task as Task
from stepbox._host.datasets.tasks import task_of as task_of
from stepbox._host.datasets.tasks import task_of_truth as task_of_truth
from stepbox._host.driver import Cancellation as Cancellation
from stepbox._host.fan_out import fan_out as fan_out
from stepbox._host.judging.judge import JUDGE_OPTIONS as JUDGE_OPTIONS
from stepbox._host.judging.judge import Problem as Problem
from stepbox._host.model_pictures import pictures_for_model as pictures_for_model
from stepbox._host.named.attached import attach as attach
from stepbox._host.named.attached import loss_of as loss_of
from stepbox._host.named.registry import Registry
from stepbox._host.named.store import Store, key_of_name
from stepbox._host.named.store import key_of as key_of
from stepbox._host.options import check_option_names as check_option_names
from stepbox._host.options import require_count as require_count
from stepbox._host.options import require_flag as require_flag
from stepbox._host.options import require_function as require_function
from stepbox._host.options import require_period
from stepbox._host.options import source_bytes as source_bytes
from stepbox._host.options import under_own_names as under_own_names
from stepbox._host.output import adapt as adapt
from stepbox._host.pool import IDLE_TIMEOUT as IDLE_TIMEOUT
from stepbox._host.pool import WAIT as WAIT
from stepbox._host.pool import Pool, ceilings_of, names_of, policy_of
from stepbox._host.programs import SessionGroup as SessionGroup
from stepbox._host.programs import map_programs as map_programs
from stepbox._host.session import Session, driver_of
from stepbox._host.tools.calls import around_calls as around_calls
from stepbox._host.tools.coroutines import is_async as is_async
from stepbox._host.tools.describing import field_types as field_types
from stepbox._host.tools.describing import read_tool as read_tool
from stepbox._host.tools.namespaces import Help as Help
from stepbox._host.tools.namespaces import Namespace as Namespace
from stepbox._host.tools.queries import QueryingEngine
from stepbox._host.turns import Turn as Turn
from stepbox._host.turns import Turns as Turns
from stepbox._host.values.handles import Exposed as Exposed
from stepbox._host.values.handles import Handles as Handles
from stepbox._model import faults as faults
from stepbox._model.folding import fold as fold
from stepbox._model.limits import Limits, overlay, require_limits
from stepbox._model.model_text import count_images as count_images
from stepbox._model.model_text import with_displayed
from stepbox._model.policy import Policy, require_policy
from stepbox._model.policy import names as names
from stepbox._model.result import Error, Result
from stepbox._values.attachment import File as File
from stepbox._values.model_pictures import MAX_SIDE as MAX_SIDE
from stepbox._values.preview import preview as preview
from stepbox._values.shapes import distinct_names as distinct_names
from stepbox._values.shapes import shape_of as shape_of

if TYPE_CHECKING:
    from stepbox._engine.messages import Effect
    from stepbox._engine.protocol import Names

T = TypeVar("T")


def run_step(session: Session, code: str, limits: Limits, dialect: Dialect) -> Result:
    """The caller is the session's only user. This calls `Session.run`, which programs wrap."""
    driver_of(session).dialect = dialect
    return session.run(code, limits=limits)


def call_in_worker(
    session: Session,
    function: str,
    *arguments: object,
    effect: Effect = "query",
    key: str | None = None,
    limits: Limits | None = None,
) -> Any:
    """The result of `function`, given as "module.name", which the code can forge. It is no step.

    A "setup" call is made again in each new worker, until a later one has the same `key`, which is
    `function` by default. A failure is a StepError. After `allow_queries`, the session's own tools
    may make a "query", which runs within their step and under its limits.
    """
    driver = driver_of(session)
    engine: object = driver.engine
    if effect == "query" and isinstance(engine, QueryingEngine) and (call := engine.current_call()):
        return engine.ask(call, function, arguments)
    limits = driver.limits if limits is None else overlay(driver.limits, limits)
    with driver.turns.lock(), Turn(driver.turns):
        return driver.call(function, arguments, limits, effect, key or function)


def allow_queries(session: Session) -> None:
    """The session's only user calls this between requests. Tool calls then cost a bit more."""
    driver_of(session).allow_queries()


def is_waiting_for_caller(session: Session) -> bool:
    """Whether this is one of the session's tools, and `allow_queries` has been called."""
    engine: object = driver_of(session).engine
    return isinstance(engine, QueryingEngine) and engine.current_call() is not None


def cancellable(session: Session, cancellation: Cancellation, action: Callable[[], T]) -> T:
    """Do `action`, whose requests to `session` stop once `cancellation` is cancelled."""
    return cancellation.apply(driver_of(session), action)


def refuse_reentry(session: Session) -> None:
    """Raise ValueError in a tool that `session` is waiting for."""
    driver_of(session).turns.refuse_reentry()


def is_pending_in_doubt(session: Session) -> bool:
    """Whether another session may have made the pending call, so that this one never will."""
    paused = driver_of(session).paused
    return paused is not None and paused.pending_call.state != "paused"


def is_lost(session: Session) -> bool:
    """Whether its server has gone, or has ended it."""
    return driver_of(session).is_lost()


def steps_of(session: Session) -> int:
    return driver_of(session).steps


def limits_of(session: Session) -> Limits:
    return driver_of(session).limits


def has_name(pool: Pool, name: str) -> bool:
    """Whether it has a session of that name, or had one that is lost."""
    return names_of(pool).has(key_of_name(name))


def stored_names(pool: object) -> Names | None:
    """The pool's named sessions, if it has a store."""
    names = names_of(pool) if isinstance(pool, Pool) else None
    return names if names is not None and names.has_store else None


def own_names(store: str | os.PathLike[str] | None, idle: float | None, most: int) -> Registry:
    """Named sessions that belong to no pool."""
    idle, most = require_period("idle_timeout", idle), require_count("max_sessions", most)
    return Registry(None if store is None else Store(store), idle, most)


def within_ceilings(pool: object, limits: Limits, policy: Policy) -> tuple[Limits, Policy]:
    """What a session of this pool that asks for these will have."""
    if (ceilings := ceilings_of(pool)) is None:
        return limits, policy
    return ceilings.lower(limits)[0], ceilings.narrow(policy)


def awaitable(session: Session) -> AsyncSession:
    """The same session, for callers on an event loop."""
    return async_session_around(lambda: session)


def handles_of(session: Session) -> Handles:
    return driver_of(session).converter.handles


def shown_value(result: Result) -> tuple[Any, str | None]:
    """The value with no host object behind a handle, and the code's own text for it, if any."""
    return result._shown, None if result._own_text is None else result._printed


def printed_and_displayed(result: Result) -> str:
    """stdout, with the text of each output in its place."""
    return with_displayed(result.stdout, result._output_notes)


def warnings_without_cuts(result: Result) -> list[str]:
    """For a text that marks where the output was cut."""
    return result._warnings_without("output_cut")


def warnings_of_command(result: Result) -> tuple[list[str], bool]:
    """For a caller that shows no `files`: those that are not of a cut, and whether one was."""
    uncut = warnings_without_cuts(result)
    kept = set(result._warnings_without("files_unlisted"))
    return [text for text in uncut if text in kept], len(uncut) < len(result.warnings)


def remarks_of(error: Error) -> str:
    """What the error's text says after the reason, such as which setting grants a refused file."""
    return error._parts[2].strip()


def without_warning(result: Result, warning: str) -> Result:
    return result._replace(warnings=[each for each in result.warnings if each != warning])


def given_limits(limits: Limits | None) -> dict[str, Any]:
    """The fields that were given, as opposed to left at their defaults."""
    return {} if limits is None else dict(require_limits(limits)._given)


def effective_policy(policy: Policy | None, pool: Pool | None, **changes: Any) -> Policy:
    """Checks these options, and returns their session's policy with `changes` to its fields."""
    # A remote pool need not be a Pool.
    if pool is not None and (isinstance(pool, type) or not hasattr(pool, "session")):
        raise TypeError(f"pool must be a stepbox.Pool, not {type(pool).__name__}")
    policy = require_policy(policy_of(pool) if policy is None else policy)
    return policy._replace(**changes)
