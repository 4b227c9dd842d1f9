"""One program for each framework, in which an agent pays and a person decides.

Each is driven by `advance(state, decision)`, and its state is JSON, so that it can stop anywhere.
A turn of its model is code, or the name and the arguments of a direct call.
"""

import ast
import asyncio
import json
import threading


def as_call(turn):
    return ("run_code", {"code": turn}) if type(turn) is str else turn


class Program:
    """`bank` has the tools' bodies: `quote()` and `pay(amount, call_id)`."""

    def __init__(self, bank, turns, **options):
        self.bank, self.turns, self.options = bank, [*map(as_call, turns)], options
        self.is_in_code = any(type(turn) is str for turn in turns)

    def run(self, decide):
        """The questions that were asked, and what the model was told."""
        state, questions = self.advance(None, None), []
        while state["question"] is not None:
            assert len(questions) < 30, questions
            questions.append(state["question"])
            state = self.advance(state, decide(state["question"]))
        return questions, state["outputs"]

    def close(self):
        self.tool.close()


class PydanticProgram(Program):
    """A decision is True, False, or the edited arguments."""

    def __init__(self, *args, **options):
        from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool
        from pydantic_ai.models.function import FunctionModel

        from stepbox.integrations.pydantic_ai import CodeMode

        super().__init__(*args, **options)

        def quote() -> int:
            return self.bank.quote()

        def pay(ctx: RunContext, amount: int) -> str:
            return self.bank.pay(amount, ctx.tool_call_id)

        self.tool = CodeMode(**self.options)
        self.agent = Agent(
            FunctionModel(self.respond),
            tools=[quote, Tool(pay, requires_approval=True)],
            output_type=[str, DeferredToolRequests],
            capabilities=[self.tool] * self.is_in_code,
        )

    def respond(self, messages, info):
        from pydantic_ai import ModelResponse, TextPart, ToolCallPart

        done = sum(message.kind == "response" for message in messages)
        calls = [ToolCallPart(*call, f"c{done}") for call in self.turns[done : done + 1]]
        return ModelResponse(calls or [TextPart("Done.")])

    def advance(self, state, decision):
        from pydantic_ai import DeferredToolResults, ModelMessagesTypeAdapter, ToolApproved

        request = {"user_prompt": "Go."}
        if state is not None:
            answer = ToolApproved(override_args=decision) if type(decision) is dict else decision
            request = {
                "message_history": ModelMessagesTypeAdapter.validate_json(state["messages"]),
                "deferred_tool_results": DeferredToolResults(approvals={state["call"]: answer}),
            }
        result = asyncio.run(self.agent.run(**request))
        parts = [part for message in result.all_messages() for part in message.parts]
        state = {
            "messages": result.all_messages_json().decode(),
            "outputs": [str(part.content) for part in parts if part.part_kind == "tool-return"],
            "question": None,
        }
        for call in getattr(result.output, "approvals", ()):
            shown = result.output.metadata.get(call.tool_call_id, {"args": call.args})
            state |= {"question": shown["args"], "call": call.tool_call_id}
        return state


class OpenAIProgram(Program):
    """A decision is True, False, "always", "never", or another text as a rejection's reason."""

    def __init__(self, *args, **options):
        from agents import Agent, function_tool
        from agents.testing import ScriptedModel, assistant_message, function_call
        from agents.tool_context import ToolContext

        from stepbox.integrations.openai_agents import StepboxTool

        super().__init__(*args, **options)

        def quote() -> int:
            return self.bank.quote()

        def pay(context: ToolContext, amount: int) -> str:
            return self.bank.pay(amount, context.tool_call_id)

        class Model(ScriptedModel):
            async def get_response(_, system_instructions, input, *args, **kwargs):
                self.outputs = [item["output"] for item in input if "output" in item]
                done = len(self.outputs)
                calls = [function_call(*each, call_id=f"c{done}") for each in self.turns[done:]]
                model = ScriptedModel([calls[:1] or [assistant_message("Done.")]])
                return await model.get_response(system_instructions, input, *args, **kwargs)

        tools = [function_tool(quote), function_tool(pay, needs_approval=True)]
        self.tool = StepboxTool(tools=tools, conversation=lambda _: "c", **self.options)
        self.agent = Agent(name="a", model=Model([]), tools=[self.tool, *tools])
        self.outputs = []

    def advance(self, state, decision):
        return asyncio.run(self._advance(state, decision))

    async def _advance(self, state, decision):
        from agents import RunConfig, Runner, RunState

        request = "Go."
        if state is not None:
            request = await RunState.from_json(self.agent, state["run"])
            (item,) = request.get_interruptions()
            if decision in (True, "always"):
                request.approve(item, always_approve=decision == "always")
            elif decision is not None:
                reason = None if decision in (False, "never") else decision
                request.reject(item, always_reject=decision == "never", rejection_message=reason)
        config = RunConfig(
            tracing_disabled=True, tool_error_formatter=lambda e: f"No {e.tool_name}"
        )
        result = await Runner.run(self.agent, request, run_config=config, max_turns=50)
        if not result.interruptions:
            return {"question": None, "outputs": self.outputs}
        question = json.loads(result.interruptions[0].arguments)
        return {"question": question, "run": result.to_state().to_json()}


def durable_saver(path, write):
    """A checkpointer that calls `write(path, text)` at each change, as a database would commit."""
    from langgraph.checkpoint.memory import InMemorySaver

    class Saver(InMemorySaver):
        def put(self, *args, **kwargs):
            return self.commit(super().put, args, kwargs)

        def put_writes(self, *args, **kwargs):
            return self.commit(super().put_writes, args, kwargs)

        def commit(self, change, args, kwargs):
            with lock:
                value = change(*args, **kwargs)
                parts = dict(self.storage["t"]), dict(self.writes), dict(self.blobs)
                write(path, repr(parts))
            return value

    saver, lock = Saver(), threading.Lock()
    if path.exists():
        storage, writes, blobs = ast.literal_eval(path.read_text())
        saver.storage["t"].update(storage), saver.writes.update(writes), saver.blobs.update(blobs)
    return saver


class GraphProgram(Program):
    """`asker` says who asks: the "tool", its "subgraph", its "task", or the middleware in the mode
    "batched" or "per_call". A decision is True, False, edited arguments, or a response's text."""

    def __init__(self, *args, asker="tool", saver=None, is_async=False, **options):
        from langchain.agents import create_agent
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langchain.tools import ToolRuntime, tool
        from langgraph.checkpoint.memory import InMemorySaver

        from stepbox.integrations.langchain import StepboxTool

        super().__init__(*args, **options)
        self.asker, self.is_async = asker, is_async
        self.is_reviewed = asker in ("batched", "per_call")
        work = self._work()

        @tool
        def quote() -> int:
            """The price."""
            return self.bank.quote()

        @tool
        def pay(amount: int, runtime: ToolRuntime) -> str:
            """Pays."""
            return work(amount, runtime)

        middleware = []
        if self.is_reviewed:
            middleware = [HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=asker)]
        self.tool = StepboxTool(tools=[quote, pay], **self.options)
        self.agent = create_agent(
            graph_model(self.turns),
            [self.tool] if self.is_in_code else [quote, pay],
            middleware=middleware,
            checkpointer=saver or InMemorySaver(),
        )

    def _work(self):
        from langgraph.func import task
        from langgraph.graph import START, StateGraph
        from langgraph.types import interrupt

        def ask_and_pay(amount, call_id):
            decision = self.is_reviewed or interrupt({"amount": amount})
            amount = decision["amount"] if type(decision) is dict else amount
            return self.bank.pay(amount, call_id) if decision else "refused"

        def prepare(state):
            self.bank.quote()
            return state

        def clerk(state):
            return {"text": ask_and_pay(*state["call"])}

        graph = StateGraph(dict).add_sequence([prepare, clerk]).add_edge(START, "prepare").compile()

        def work(amount, runtime):
            call = amount, runtime.tool_call_id
            if self.asker == "subgraph":  # With the config passed on, and without.
                return graph.invoke({"call": call}, runtime.config if amount % 2 else None)["text"]
            if self.asker == "task":
                return task(ask_and_pay)(*task(prepare)(call).result()).result()
            return ask_and_pay(*call)

        return work

    def _as_answer(self, decision):
        if not self.is_reviewed:
            return decision
        if type(decision) is dict:
            answer = {"type": "edit", "edited_action": {"name": "pay", "args": decision}}
        elif type(decision) is str:
            answer = {"type": "respond", "message": decision}
        else:
            answer = {"type": "approve"} if decision else {"type": "reject", "message": "No."}
        return {"decisions": [answer]} if self.asker == "batched" else answer

    def advance(self, state, decision):
        from langgraph.types import Command
        from langsmith import tracing_context

        config = {"configurable": {"thread_id": "t"}}
        if state is not None:
            request = Command(resume={state["id"]: self._as_answer(decision)})
        else:
            request = None if self.agent.get_state(config).values else {"messages": "Go."}
        with tracing_context(enabled=False):
            if self.is_async:
                values = asyncio.run(self.agent.ainvoke(request, config))
            else:
                values = self.agent.invoke(request, config)
        if "__interrupt__" not in values:
            outputs = [each.text for each in values["messages"] if each.type == "tool"]
            return {"question": None, "outputs": outputs}
        (asked,) = values["__interrupt__"]
        shown = asked.value.get("action_requests", [asked.value])[0]
        return {"question": shown.get("args", shown), "id": asked.id}


def graph_model(turns):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Model(BaseChatModel):
        _llm_type = property(lambda self: "scripted")

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *args, **kwargs):
            done = sum(message.type == "ai" for message in messages)
            calls = [{"name": n, "args": a, "id": f"c{done}"} for n, a in map(as_call, turns)]
            message = AIMessage("", tool_calls=calls[done : done + 1])
            return ChatResult(generations=[ChatGeneration(message=message)])

    return Model()


class Bank:
    def __init__(self):
        self.made, self.ids = [], []

    def quote(self):
        self.made.append("quote")
        return 5

    def pay(self, amount, call_id):
        self.made.append(amount)
        self.ids.append(call_id)
        return f"paid {amount}"


def program_of(kind, bank, turns, **options):
    if kind in ("pydantic", "openai"):
        return {"pydantic": PydanticProgram, "openai": OpenAIProgram}[kind](bank, turns, **options)
    return GraphProgram(bank, turns, asker=kind, **options)
