import asyncio
import gc
from pathlib import Path

import pytest
from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    RunConfig,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputImage,
    UserError,
    function_tool,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.testing import ScriptedModel, assistant_message, function_call

from integrations import agent_steps as steps
from processes import eventually
from stepbox.integrations.openai_agents import StepboxTool

NO_TRACING = RunConfig(tracing_disabled=True)


def scripted(tools, *turns, **options):
    """A turn is code, or the arguments of its calls. Those with `input` go to `helper`."""
    script = [
        [
            function_call(
                "helper" if "input" in arguments else "run_code",
                arguments,
                call_id=f"{number}-{position}",
            )
            for position, arguments in enumerate([{"code": turn}] if type(turn) is str else turn)
        ]
        for number, turn in enumerate(turns)
    ]
    model = ScriptedModel([*script, [assistant_message("Done.")]])
    return Agent(name="analyst", model=model, tools=tools, **options)


def outputs(agent):
    """The tools' outputs, as the model got them."""
    return [item["output"] for item in agent.model.last_call.input if "output" in item]


def run(tool, *turns, context=None, **options):
    agent = scripted([tool], *turns, **options)
    asyncio.run(Runner.run(agent, "Go.", context=context, run_config=NO_TRACING))
    return outputs(agent)


def test_an_agent_recovers_from_a_runaway_step():
    tool = StepboxTool(tools=[steps.price], limits=steps.LIMITS)
    steps.assert_recovered(run(tool, *steps.THROUGH_A_RUNAWAY))
    steps.assert_described(tool.description)


def test_calls_of_one_turn_run_in_order():
    calls = [{"code": "seen = []"}, *({"code": f"seen.append({n})"} for n in range(4))]
    assert run(StepboxTool(), calls, "seen")[-1] == "[0, 1, 2, 3]"


def test_a_runs_session_goes_with_the_run():
    tool = StepboxTool()
    workspace = Path(run(tool, steps.WORKSPACE)[0])
    assert workspace.is_absolute()
    gc.collect()
    assert eventually(lambda: not workspace.exists())


def test_only_runs_of_one_conversation_share_variables():
    tool = StepboxTool(conversation=lambda call: call.context)
    run(tool, "x = 1")
    run(tool, "x = 2", context="ann")
    assert run(tool, "x", context="ann") == ["2"]
    assert "NameError" in run(tool, "x", context="bob")[0]
    assert "NameError" in run(tool, "x")[0]
    tool.close()


def test_an_agent_that_is_called_as_a_tool_has_its_own_session():
    tool = StepboxTool()
    helper = scripted([tool], "x = 'theirs' + globals().get('x', '')", "x")
    agent = scripted(
        [tool, helper.as_tool("helper", "Helps.")], "x = 'mine'", [{"input": "Go."}], "x"
    )
    asyncio.run(Runner.run(agent, "Go.", run_config=NO_TRACING))
    assert (outputs(helper)[-1], outputs(agent)[-1]) == ("theirs", "mine")


def test_the_code_can_run_an_agent_that_has_the_same_tool():
    helper = scripted([], "x = 'theirs'")
    tool = StepboxTool(tools=[helper.as_tool("helper", "Helps.")])
    helper.tools.append(tool)
    assert run(tool, "x = 'mine'\nhelper('Go.'), x") == ["('Done.', 'mine')"]
    assert "cannot" not in outputs(helper)[0]


def test_a_step_waits_for_approval_and_the_variables_outlast_the_wait():
    async def policy(context, arguments, call_id):
        return "+=" in arguments["code"]

    async def main():
        asked = 0
        result = await Runner.run(agent, "Go.", run_config=NO_TRACING)
        while result.interruptions:
            asked += 1
            state = result.to_state()
            (state.reject if asked == 2 else state.approve)(result.interruptions[0])
            del result
            gc.collect()
            result = await Runner.run(agent, state, run_config=NO_TRACING)
        return asked

    tool = StepboxTool(needs_approval=policy)
    agent = scripted([tool], "x = 1", "x += 10", "x += 100", "x += 1000", "x")
    assert asyncio.run(main()) == 3
    assert outputs(agent)[-1] == "1011"
    with pytest.raises(TypeError, match="needs_approval"):
        StepboxTool(needs_approval="always")


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        ({"type": ["string", "null"]}, "str | None = None"),
        ({"type": ["null", "string"]}, "None | str = None"),
        ({"anyOf": [{"type": ["null", "string"]}, {"type": "integer"}]}, "None | str | int = None"),
        ({"type": "array", "items": {"type": ["string", "null"]}}, "list[str | None]"),
    ],
)
def test_a_strict_schemas_argument_is_optional_if_it_may_be_null(schema, shown):
    parameters = {"type": "object", "properties": {"shop": schema}, "required": ["shop"]}
    tool = StepboxTool(tools=[FunctionTool("stock", "", parameters, None)])
    assert f"def stock(shop: {shown}):" in tool.description


def test_the_code_can_call_the_sdks_own_tools():
    @function_tool(name_override="in-stock")
    def stock(context: RunContextWrapper[int], item: str, extra: int = 1, shop: str | None = None):
        """Counts.

        Args:
            item: What to count.
        """
        return {"count": context.context + extra, "shop": shop}

    @function_tool
    async def photo():
        return ToolOutputImage(image_url="data:image/png;base64,AAAA")

    class Hooks(AgentHooks):
        async def on_tool_end(self, context, agent, tool, result):
            ended.append(tool.name)

    ended = []
    tool = StepboxTool(tools=[stock, photo, steps.price])
    assert "def in_stock(item: str, extra: int = 1, shop: str | None = None)" in tool.description
    assert "item: What to count." in tool.description
    codes = (
        "in_stock('a')['count'], await in_stock('a', '2', 'b')",
        "photo()",
        "in_stock(1j.conjugate)",
    )
    counted, (_, image), refused = run(tool, *codes, context=5, hooks=Hooks())
    assert counted == "(6, {'count': 7, 'shop': 'b'})"
    assert image["image_url"].endswith("AAAA")
    assert "TypeError" in refused
    assert ended[:3] == ["in-stock", "in-stock", "run_code"]


def test_a_tools_failure_is_raised_in_the_words_that_the_sdk_allows():
    def fail():
        raise KeyError("hidden")

    async def slow():
        await asyncio.sleep(60)

    tools = {
        "quiet": function_tool(fail),
        "worded": function_tool(fail, failure_error_function=lambda *_: "Out of stock."),
        "slow": function_tool(slow, timeout=0.01),
        "fatal": function_tool(fail, failure_error_function=None),
    }
    quiet, worded, late = run(StepboxTool(tools=tools), "quiet()", "worded()", "slow()")
    assert "RuntimeError: An error occurred" in quiet and "hidden" not in quiet
    assert "RuntimeError: Out of stock." in worded
    assert "RuntimeError: Tool 'slow' timed out" in late
    with pytest.raises(UserError, match="hidden"):
        run(StepboxTool(tools=tools), "try: fatal()\nexcept Exception: pass")


def test_code_cannot_get_around_a_tools_approval_guardrails_or_switch():
    paid = []

    def pay(amount: int):
        paid.append(amount)
        return amount

    async def when_large(context, arguments, call_id):
        return arguments["amount"] not in range(10)

    @tool_input_guardrail
    def check(data):
        if "13" in data.context.tool_arguments:
            return ToolGuardrailFunctionOutput.raise_exception()
        return ToolGuardrailFunctionOutput.reject_content("Not today.")

    @tool_output_guardrail
    def hide(data):
        return ToolGuardrailFunctionOutput.reject_content("Withheld.")

    tools = {
        "always": function_tool(pay, needs_approval=True),
        "large": function_tool(pay, needs_approval=when_large),
        "off": function_tool(pay, is_enabled=lambda context, agent: False),
        "checked": function_tool(pay, tool_input_guardrails=[check]),
        "hidden": function_tool(pay, tool_output_guardrails=[hide]),
        "helper": scripted([StepboxTool(needs_approval=True)], "1").as_tool("helper", "Helps."),
    }
    for code in "always(1)", "try: large(50)\nexcept BaseException: large(6)":
        agent = scripted([StepboxTool(tools=tools)], code)
        (asked,) = asyncio.run(Runner.run(agent, "Go.", run_config=NO_TRACING)).interruptions
        assert (asked.name, paid) == ("pay", [])
    refused = "off(2)", "checked(3)", "hidden(4)", "helper('Go.')"
    *refusals, allowed = run(StepboxTool(tools=tools), *refused, "large(5)")
    assert ["PermissionError" in each for each in refusals] == [True] * len(refused)
    assert "Not today." in refusals[1] and "Withheld." in refusals[2]
    assert (allowed, paid) == ("5", [4, 5])
    with pytest.raises(ToolInputGuardrailTripwireTriggered):
        run(StepboxTool(tools=tools), "try: checked(13)\nexcept Exception: large(6)")
    assert paid == [4, 5]


def test_bad_arguments_are_told_to_the_model():
    replies = run(StepboxTool(), ["{", "[]", '{"code": 1}'])
    assert [reply.startswith("Nothing ran.") for reply in replies] == [True] * 3


def test_a_step_that_is_too_long_does_not_end_the_run():
    refused, value = run(StepboxTool(), "#" * 5_000_000, "1")
    assert "over the limit" in refused
    assert value == "1"


def test_the_model_is_shown_images():
    ((_, image),) = run(StepboxTool(), steps.DRAW)
    assert image["image_url"].startswith(f"data:image/png;base64,{steps.PNG_IN_BASE64}")
    assert isinstance(run(StepboxTool(images=False), steps.DRAW)[0], str)


def test_the_example(capsys):
    steps.run_example("openai_agent.py")
    assert capsys.readouterr().out.endswith("\n81.0\n")
