"""The calls that one step makes within LangGraph, and the questions that they ask."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool

from stepbox import Pause, Pending, current_call
from stepbox._host.extension import is_async
from stepbox.integrations._conversations.conversation import Unavailable
from stepbox.integrations._conversations.nested_calls import Function, NestedCalls
from stepbox.integrations.langchain._internals import graph_task, is_graphs, review_middleware
from stepbox.integrations.langchain._review import Decision, NamedArguments, decide

if TYPE_CHECKING:
    from stepbox.integrations.langchain._interrupts import Answers

_REVIEW = " review "
_answers: ContextVar[Answers] = ContextVar("stepbox_answers")


class LangChainCalls(NestedCalls):
    """`converted` names the functions that stand for LangChain's own tools.

    A call's facts hold the positions of its answers among the task's, which LangGraph stores.
    """

    def __init__(self, runtime: Any, converted: Collection[str], *, is_async: bool) -> None:
        # Outside LangGraph's ToolNode, nothing keeps a model from sending a `runtime` of its own.
        self.runtime = runtime if is_graphs(type(runtime), "ToolRuntime") else None
        self.is_async, self._converted = is_async, converted
        task, step = graph_task() or (None, None)
        self.can_ask = task is not None
        call_id = getattr(self.runtime, "tool_call_id", None) or task or str(uuid.uuid4())
        super().__init__(call_id, step)
        self._reviewers = review_middleware() if self.can_ask else []
        self._asked = 0
        self._task_answers: list[Any] = []
        self._latest = -1  # The position of the answer to the pending call's question.
        self._answered: dict[str, Any] = {}  # The payload of that question.
        self.invalid_answer: Exception | None = None
        """Why the pending call has refused its answer. The graph's run is to fail with it."""

    def require_known_reviewers(self) -> None:
        if self._reviewers is None:
            raise Unavailable(
                "The code did not run: with this version of LangChain, stepbox cannot tell which "
                "of its calls HumanInTheLoopMiddleware has to review."
            )

    @contextlib.contextmanager
    def within_call(self, name: str, tool: Function) -> Iterator[Function]:
        if not self.can_ask:
            yield tool
            return
        from stepbox.integrations.langchain._interrupts import Question, is_invalid_answer, scope

        call, facts = current_call(), self.facts
        before = dict(facts)
        answers = self._answers_of(facts)
        facts.update(scope=None, subgraph=None, schema=None)
        token = _answers.set(answers)
        try:
            with scope(call.id, answers):
                yield tool if name in self._converted else self._reviewed(name, tool)
        except Question as question:
            facts.update(scope=question.scope, subgraph=question.subgraph, schema=question.schema)
            # A tool that has only been reviewed has no subgraph to resume.
            facts["has_paused"] = answers.has_paused or _REVIEW not in (question.scope or "")
            if facts.pop("is_unsure", False) and question.scope != call.id:
                facts["answers"] = {}
            raise Pause(question.value) from None
        except Pause:
            facts["has_paused"] = True
            raise
        except Exception as error:
            if not (call.is_resumed and is_invalid_answer(error)):
                raise
            facts.clear()
            facts.update(before)
            self.invalid_answer = error
            raise Pause(self._answered["question"]) from None
        finally:
            _answers.reset(token)

    def _answers_of(self, facts: dict[str, Any]) -> Answers:
        from stepbox.integrations.langchain._interrupts import Answers

        call, given, by_subgraph = current_call(), self._task_answers, {}
        positions = facts["answers"] = dict(facts.get("answers", {}))
        if call.is_resumed and (name := facts.get("scope")):
            positions[name] = [*positions.get(name, ()), self._latest]
        elif call.is_resumed and facts.get("subgraph"):
            by_subgraph[facts["subgraph"]] = given[self._latest]
        by_scope = {name: [given[each] for each in own] for name, own in positions.items()}
        return Answers(by_scope, by_subgraph, facts.get("has_paused", False))

    def review(
        self, names: list[str], arguments: dict[str, Any], tool: BaseTool | None = None
    ) -> Decision:
        """Asks each middleware that knows the tool by one of `names`."""
        decision = Decision(arguments)
        for number, middleware in enumerate(self._reviewers or ()):
            name = next((each for each in names if each in middleware.interrupt_on), None)
            if name is None or decision.response is not None:
                continue
            if self.runtime is None:
                raise PermissionError(f"{name} needs a review, which only a ToolNode can ask for")
            from stepbox.integrations.langchain._interrupts import scope

            call = {"type": "tool_call", "name": name, "id": self.call_id()}
            runtime = replace(self.runtime, tool_call_id=call["id"])
            with scope(f"{current_call().id}{_REVIEW}{number}", _answers.get()):
                decision = decide(middleware, runtime, call | {"args": decision.arguments}, tool)
            if decision.is_edited and middleware.edit_notice:
                self.note_edit(name, decision.arguments)
        return decision

    def _reviewed(self, name: str, function: Function) -> Function:
        if not any(name in each.interrupt_on for each in self._reviewers or ()):
            return function

        def decided(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Function]:
            named = NamedArguments(function, args, kwargs)
            decision = self.review([name], named.values)
            if decision.arguments.keys() == named.values.keys() and all(
                decision.arguments[key] is value for key, value in named.values.items()
            ):
                return decision.response, partial(function, *args, **kwargs)
            edited, keywords = named.as_call(decision.arguments)
            return decision.response, partial(function, *edited, **keywords)

        def blocking(*args: Any, **kwargs: Any) -> Any:
            response, call = decided(args, kwargs)
            return call() if response is None else response

        async def awaitable(*args: Any, **kwargs: Any) -> Any:
            response, call = decided(args, kwargs)
            return await call() if response is None else response

        return awaitable if is_async(function) else blocking

    def repeats(self, pending: Pending) -> bool:
        return self.can_ask and self._shares("call", pending) and self._shares("message", pending)

    def take_answer(self, pending: Pending) -> None:
        """LangGraph runs a task again from its start, so earlier questions are asked again."""
        from stepbox.integrations.langchain._interrupts import task_answers

        payload = pending.payload
        while self._asked < payload["asked"] or self._latest < payload.get("position", 0):
            self._latest = self._ask(pending)
        self._task_answers, self._answered = task_answers(), payload
        super().take_answer(pending)
        if "calls" not in payload:
            # Release 0.1.0 did not save whether the tool had asked, or a subgraph of the tool. The
            # answers go to the tool alone, and are dropped if anything else asks.
            earlier = [*range(self._latest - len(payload["answers"]), self._latest)]
            facts = {"answers": {pending.id: earlier}, "scope": pending.id, "is_unsure": True}
            self._open[pending.id] = facts

    def asks_about(self, pending: Pending) -> bool:
        if not self.can_ask:
            return False
        from stepbox.integrations.langchain._interrupts import task_answers, withdraw_answer

        if self.invalid_answer is not None:
            withdraw_answer(self._latest)
            pending.payload.update(asked=self._asked, position=self._latest)
            pending.payload["interrupt_id"] = self._answered.get("interrupt_id")
            return True
        while True:
            pending.payload.update(asked=self._asked + 1, position=len(task_answers()))
            self._ask(pending)
            # That was the answer to a lost step's question, which approves nothing here.
            self.has_answer = True

    def _ask(self, pending: Pending) -> int:
        from langgraph.errors import GraphInterrupt

        from stepbox.integrations.langchain._interrupts import ask

        self._asked += 1
        payload = pending.payload
        schema = payload.get("calls", {}).get(pending.id, payload).get("schema")
        position = payload.get("position", payload["asked"] - 1)
        try:
            return ask(payload["question"], schema, position, payload.get("interrupt_id"))
        except GraphInterrupt as stop:
            payload.setdefault("interrupt_id", stop.args[0][0].id)
            raise
