"""A session that keeps smolagents' conventions, and opens again when it is needed again."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from smolagents.local_python_executor import InterpreterError

from stepbox import Limits, Policy, Pool, Result, Session, StepError
from stepbox._host.extension import (
    Cancellation,
    Dialect,
    Turn,
    Turns,
    adapt,
    allow_queries,
    call_in_worker,
    cancellable,
    effective_policy,
    given_limits,
    is_lost,
    is_waiting_for_caller,
    run_step,
)
from stepbox.integrations.smolagents._callables import MATH_NAMES
from stepbox.integrations.smolagents._copies import Copy
from stepbox.integrations.smolagents._modules import own_modules, readable_part

_WORKER = "stepbox.integrations._smolagents_worker"
# Copying a DataFrame in imports pandas, which a short limit on steps must not prevent.
_CLOCKS_OUTSIDE_STEPS = {"timeout": 30, "total_timeout": None, "cpu_time": None}

_is_in_step = ContextVar("stepbox_smolagents_is_in_step", default=False)


def _reentry() -> Any:
    return InterpreterError(
        "A tool or a managed agent cannot use the executor that called it, which is waiting for "
        "it, but to read its state. Give each agent its own executor, as protect(agent) does."
    )


class Sandbox:
    """Hold `turn()` around every use but `cancel` and `close`."""

    def __init__(
        self,
        limits: Limits | None = None,
        policy: Policy | None = None,
        workspace: str | os.PathLike[str] | None = None,
        pool: Pool | None = None,
        on_output: Callable[..., object] | None = None,
    ) -> None:
        self.policy = policy = effective_policy(policy, pool)
        self.given_limits = given_limits(limits)
        workspace = None if workspace is None else Path(workspace).expanduser().absolute()
        self.given_workspace = workspace
        self.options: dict[str, Any] = {
            "limits": limits,
            "policy": policy,
            "workspace": workspace,
            "pool": pool,
            "on_output": adapt(on_output),
        }
        self._new_session: Callable[..., Session] = Session if pool is None else pool.session
        # What the worker has of the host's variables.
        self.copies: dict[str, Copy] = {}
        # Notes that the model gets with the next step's logs.
        self.notes: list[str] = []
        # Whether another agent's step is waiting for the latest step of this one.
        self.is_managed = False
        self._home: Callable[[], Sandbox | None] = lambda: None
        self._session: Session | None = None
        self._opened_for: tuple[int, Path | None] | None = None
        self._has_run = False
        self._imports: list[str] = []
        self._own_modules: dict[str, str] = {}
        self._tools: dict[str, Callable[..., Any]] = {}
        self._provided: dict[str, tuple[str, object]] = {}
        self._turns = Turns(_reentry)
        self._cancellation = Cancellation()
        self._opening = threading.RLock()

    def share_workspace_of(self, other: Sandbox) -> None:
        self._home = weakref.ref(other)

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._turns.lock(), Turn(self._turns):
            self._cancellation = Cancellation()
            for each in filter(None, (self._home(), self)):
                if (session := each._session) is not None and is_lost(session):
                    each.close()
            try:
                yield
            finally:
                self._cancellation = Cancellation()  # The used one holds on to its session.

    def reading(self) -> AbstractContextManager[None]:
        """Hold this around `ask`. Unlike `turn()`, it lets in a tool whose step is waiting."""
        session = self._session
        return nullcontext() if session and is_waiting_for_caller(session) else self.turn()

    @property
    def session(self) -> Session:
        home = self._home()
        wanted = (os.getpid(), home.session.workspace if home else self.given_workspace)
        # Agents that share this one's workspace get here too, without its turn.
        with self._opening:
            session = self._session
            if session is None or self._opened_for != wanted:
                self.close()
                session = self._open(wanted[1])
                self._session, self._opened_for = session, wanted
            return session

    def _open(self, workspace: Path | None) -> Session:
        read = (*self.policy.read, *map(readable_part, self._own_modules.values()))
        session = self._new_session(
            policy=effective_policy(self.policy, None, imports=("*",), read=read),
            limits=Limits(**self.given_limits | _CLOCKS_OUTSIDE_STEPS),
            workspace=workspace,
            tools=self._tools or None,
            on_output=self.options["on_output"],
        )
        allow_queries(session)
        _set_up(session, "prepare", MATH_NAMES, self._own_modules)
        if self._provided:
            _set_up(session, "provide", self._provided)
        if self.copies:
            session.set_variables({name: copy.value for name, copy in self.copies.items()})
            _set_up(session, "remember", list(self.copies), [], [])
        if self._has_run:
            self._has_run = False
            self.notes.append(
                "Note: this is a new session. What earlier steps defined is gone, and must be "
                "made again."
            )
        return session

    def authorize(self, imports: Iterable[str]) -> None:
        """Set what the code may import. Grants are fixed once a session has run code."""
        allowed = sorted({*imports, *(self.policy.imports or ())})
        if allowed == self._imports:
            return
        self._imports = allowed
        modules = own_modules(allowed)
        if modules != self._own_modules:
            self._own_modules = modules
            if not self._has_run:
                self.close()

    def ask(self, function: str, *arguments: object) -> Any:
        """The result of a function of the worker's module, which the code can forge."""
        return call_in_worker(self.session, f"{_WORKER}.{function}", *arguments)

    def bind(
        self, tools: dict[str, Callable[..., Any]], provided: dict[str, tuple[str, object]]
    ) -> None:
        """Replace the host's tools, and the names for the worker's own functions."""
        self.session.set_tools(tools)
        self._tools = tools
        if provided or self._provided:
            _set_up(self.session, "provide", provided)
            self._provided = provided

    def send(self, values: Mapping[str, object]) -> None:
        """Bind variables as sharing objects would: one sent before keeps the code's edits."""
        if not values:
            return
        sent, copies = self.copies, {name: Copy(value) for name, value in values.items()}
        changed = {name: copy for name, copy in copies.items() if not copy.is_same(sent.get(name))}
        if changed:
            self.session.set_variables({name: copy.value for name, copy in changed.items()})
            self.copies.update(changed)
        unchanged = list(copies.keys() - changed.keys())
        _set_up(self.session, "remember", list(self.copies), list(changed), unchanged)

    def delete(self, names: Iterable[str]) -> None:
        if names := sorted(names):
            _set_up(self.session, "delete", names, key=f"delete {names}")
        for name in names:
            self.copies.pop(name, None)

    def run(self, code: str, limits: Limits, protected: Iterable[str]) -> Result:
        session, dialect = self.session, Dialect(True, list(protected), self._imports)
        step = partial(run_step, session, code, limits, dialect)
        self.is_managed, token = _is_in_step.get(), _is_in_step.set(True)
        try:
            result = cancellable(session, self._cancellation, step)
        finally:
            _is_in_step.reset(token)
        self._has_run = True
        return result

    def locate(self, code: str, top_line: int, line: int) -> tuple[str, str]:
        """The statement at `top_line` and an assert's condition. Only the worker parses code."""
        try:
            # Asking would open a session again that was closed during its step.
            match self._session and self.ask("locate", code, top_line, line):
                case (str(statement), str(condition)) if statement:
                    return statement, condition
        except StepError:
            pass
        return "".join(code.split("\n")[top_line - 1 : top_line]).strip(), ""

    def cancel(self) -> None:
        self._cancellation.cancel()

    def close(self) -> None:
        with self._opening:
            session, self._session = self._session, None
        if session is not None:
            session.close()


def _set_up(session: Session, function: str, *arguments: object, key: str | None = None) -> None:
    call_in_worker(session, f"{_WORKER}.{function}", *arguments, effect="setup", key=key)
