"""What the model is shown of a tool is what binds, in every adapter."""

import ast
import asyncio
import json
import keyword
import random
import sys
import typing

import pytest

from skips import not_applicable
from stepbox.integrations._signatures.functions import as_function
from stepbox.integrations._signatures.json_schemas import SchemaReader
from stepbox.integrations.prompt import describe

NAMES = [
    *("from", "from_", "class", "None", "__debug__", "Api-Version", "Api_Version", "api.version"),
    *("a b", "a_b", "a_b_2", "1st", "_1st", "$filter", "größe", "\ufb01le", "file", "self", "args"),
    *("kwargs", "name", "type", "query", "_", "-", "x[]"),
]
TOOL_NAMES = ["get-weather", "get_weather", "get.weather", "import", "import_", "2fa", "search"]


def random_tools(seed):
    """Each tool's name and schema. The first three always collide."""
    chance = random.Random(seed)
    for name in TOOL_NAMES:
        properties = {
            each: {"type": "string"} for each in chance.sample(NAMES, chance.randrange(7))
        }
        for each in properties.values():
            if chance.random() < 0.25:
                each["default"] = "unsaid"
        for index, each in enumerate(properties.values()):
            each["description"] = f"Number {index}."
        required = [each for each in properties if chance.random() < 0.5]
        yield name, {"type": "object", "properties": properties, "required": required}


def shown_functions(prompt):
    source = prompt.rpartition("```python")[2].rpartition("```")[0]
    return [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]


def calls_from(prompt, tools, seed):
    """Code written from the prompt alone, and the tool and the arguments that each call means."""
    chance, lines, meant = random.Random(seed), [], []
    functions = shown_functions(prompt)
    assert len({node.name for node in functions}) == len(tools)
    for node in functions:
        title, _, rest = ast.get_docstring(node).partition("\n")
        name = title.removeprefix("Tool ")
        own_names = list(tools[name]["properties"])
        numbers = dict(line.strip().split(": Number ") for line in rest.splitlines()[2:])
        shown = [each.arg for each in node.args.args]
        assert len(shown) == len(own_names) and not node.args.kwonlyargs
        assert not any(map(keyword.iskeyword, shown))
        needed = len(shown) - len(node.args.defaults)
        for positional in range(len(shown) + 1):
            later = [
                each
                for index, each in enumerate(shown)
                if index >= positional and (index < needed or chance.random() < 0.5)
            ]
            chance.shuffle(later)
            words = [*map(repr, shown[:positional]), *(f"{each}={each!r}" for each in later)]
            lines.append(f"{node.name}({', '.join(words)})")
            given = {
                own_names[int(numbers[each][:-1])]: each for each in shown[:positional] + later
            }
            meant.append((name, dict.fromkeys(tools[name]["required"], "unsaid") | given))
    return "\n".join(lines), meant


def through_langchain(tools, record, write):
    from langchain_core.tools import StructuredTool

    from stepbox.integrations.langchain import StepboxTool

    class Recording(StructuredTool):
        def _run(self, /, **arguments):
            record(self.name, arguments)

    tool = StepboxTool(
        tools=[
            Recording(name=name, description=f"Tool {name}", args_schema=schema)
            for name, schema in tools.items()
        ]
    )
    tool.invoke({"code": write(tool.description)})


def through_openai(tools, record, write):
    from agents import FunctionTool
    from agents.tool_context import ToolContext

    from stepbox.integrations.openai_agents import StepboxTool

    async def invoke(context, arguments):
        record(context.tool_name, json.loads(arguments))

    tool = StepboxTool(
        tools=[
            FunctionTool(name, f"Tool {name}", schema, invoke, strict_json_schema=False)
            for name, schema in tools.items()
        ]
    )
    arguments = json.dumps({"code": write(tool.description)})
    context = ToolContext(None, tool_name=tool.name, tool_call_id="1", tool_arguments=arguments)
    asyncio.run(tool.on_invoke_tool(context, arguments))
    tool.close()


def through_pydantic_ai(tools, record, write):
    from pydantic_ai import Agent, ModelResponse, TextPart, Tool, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from stepbox.integrations.pydantic_ai import CodeMode

    def model(messages, info):
        if len(messages) > 1:
            return ModelResponse([TextPart("Done.")])
        code = write(info.function_tools[0].description)
        return ModelResponse([ToolCallPart("run_code", {"code": code})])

    def make(name, schema):
        async def function(**arguments):
            record(name, arguments)

        return Tool.from_schema(function, name, f"Tool {name}", schema)

    folded = [make(name, schema) for name, schema in tools.items()]
    asyncio.run(Agent(FunctionModel(model), tools=folded, capabilities=[CodeMode()]).run("Go."))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("adapter", [through_langchain, through_openai, through_pydantic_ai])
def test_what_is_shown_binds_and_the_tool_gets_its_own_names(adapter, seed):
    if sys.version_info < (3, 11) and adapter is not through_openai:
        not_applicable("the framework needs Python 3.11")
    tools, received, meant = dict(random_tools(seed)), [], []

    def write(prompt):
        code, meant[:] = calls_from(prompt, tools, seed)
        return code

    adapter(tools, lambda name, arguments: received.append((name, arguments)), write)
    assert len(meant) >= len(tools)
    assert received == meant


def function(schema, name="f", reader=None, returns=None):
    return as_function(name, "Does.", (reader or SchemaReader()).read(name, schema, returns), dict)


def source_of(*functions):
    return describe(tools=functions).split("```")[1].removeprefix("python")


def test_a_call_that_does_not_fit_never_reaches_the_tool():
    trips = function({"properties": {"from": {}, "to": {}}, "required": ["from"]})
    assert trips(**{"from": 1}) == trips(1, ...) == {"from": 1}
    for args, kwargs in [
        ((), {}),
        ((1, 2, 3), {}),
        ((1,), {"from": 1}),
        ((1,), {"via": 1}),
        ((), {"from": 1, "from_": 2}),
    ]:
        with pytest.raises(TypeError, match=r"f\(from_, to\): "):
            trips(*args, **kwargs)


@pytest.mark.parametrize("more", [{"additionalProperties": True}, {"additionalProperties": {}}])
def test_an_open_schema_takes_other_keywords(more):
    tag = function({"properties": {"kwargs": {}}, **more})
    assert "def f(kwargs: Any = ..., **kwargs_2)" in source_of(tag)
    assert tag(1, **{"a-b": 2}) == {"kwargs": 1, "a-b": 2}
    assert function({"type": "object"})(a=1) == {"a": 1}


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        (True, "Any"),
        ({"type": ["integer", "null"]}, "int | None"),
        ({"enum": ["a.b", 'it\'s "c.d"', 1]}, "Literal['a.b', 'it\\'s \"c.d\"', 1]"),
        ({"anyOf": [{"const": 1}, {"type": "array"}]}, "Literal[1] | list[Any]"),
        ({"type": "array", "prefixItems": [{"type": "number"}, {}]}, "tuple[float, Any]"),
        ({"type": "object", "additionalProperties": {"type": "boolean"}}, "dict[str, bool]"),
        ({"allOf": [{"$ref": "#/$defs/Tree"}]}, "str | list[Any]"),
        ({"$ref": "other.json#/$defs/Tree"}, "Any"),
    ],
)
def test_a_schemas_types_are_shown_as_pythons(schema, shown):
    tree = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"$ref": "#/$defs/Tree"}}]}
    whole = {"properties": {"x": schema}, "required": ["x"], "$defs": {"Tree": tree}}
    assert f"def f(x: {shown}):" in source_of(function(whole))


def test_objects_are_defined_once_and_apart_when_they_differ():
    def schema(zip_type):
        definitions = {
            "Person": {
                "description": "Someone.",
                "properties": {
                    "home": {"$ref": "#/$defs/Place"},
                    "boss": {"$ref": "#/$defs/Person"},
                },
                "required": ["home"],
            },
            "Place": {
                "properties": {"zip-code": {"type": zip_type, "description": "Five\ndigits."}}
            },
        }
        return {"properties": {"who": {"$ref": "#/$defs/Person"}}, "$defs": definitions}

    reader = SchemaReader()
    kinds = {"a": "string", "b": "integer", "c": "string"}
    source = source_of(*(function(schema(kind), name, reader) for name, kind in kinds.items()))
    ast.parse(source)
    assert source.count("TypedDict") == 4
    for line in (
        "def a(who: Person = ...)",
        "def b(who: Person_2 = ...)",
        "def c(who: Person = ...)",
        "# Someone.\n    home: Place_2\n    boss: NotRequired[Person_2]",
        "# Five\n    # digits.\n    'zip-code': NotRequired[int],",
    ):
        assert line in source


Side = typing.Literal["buy", "sell"]


def test_the_prompt_and_the_code_have_one_signature(make_session):
    def trade(side: "Side", n: "typing.Annotated[int, 'hidden']", book: "Missing" = None):  # noqa: F821
        r"""Reads C:\users."""

    shown = "(side: Literal['buy', 'sell'], n: int, book: Missing = None)"
    assert f"def trade{shown}:" in source_of(trade)
    assert ast.get_docstring(ast.parse(source_of(trade)).body[0]) == trade.__doc__
    session = make_session(tools=[trade])
    assert session.run("import inspect\nstr(inspect.signature(trade))").value == shown


def test_an_annotation_that_names_a_variable_does_not_show_its_value():
    token = "hidden"

    def fetch(key: "token"):
        return token

    assert "def fetch(key: token):" in source_of(fetch)
