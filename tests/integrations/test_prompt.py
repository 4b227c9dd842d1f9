import ast
import dataclasses
import enum
import functools
import re
from typing import Annotated, Literal, TypedDict

import pytest

from stepbox import Limits, Policy, run
from stepbox.integrations.prompt import describe, searchable


class Size(enum.Enum):
    SMALL = "s"


@dataclasses.dataclass
class Order:
    size: Size
    notes: list[str]


def place(order: Order, copies: Annotated[int, "hidden"] = 1, *, api_key: str = "hidden") -> None:
    '''Places an order, which ends in """quotes"'''


def test_tools_are_shown_as_valid_python_with_their_classes():
    source = describe(tools=[place]).split("```")[1].removeprefix("python")
    assert [node.name for node in ast.parse(source).body] == ["Order", "Size", "place"]
    assert "def place(order: Order, copies: int = 1, *, api_key: str = ...) -> None:" in source
    assert "notes: list[str]" in source


def test_no_value_that_could_be_a_secret_is_shown():
    def fetch(url, account=""): ...

    text = describe(
        tools={"place": place, "fetch": functools.partial(fetch, account="hidden")},
        variables={"token": "hidden"},
        policy=Policy(env={"KEY": "hidden"}),
    )
    assert "hidden" not in text
    assert "token: str" in text
    assert "`KEY`" in text


def test_every_limit_that_was_set_is_told():
    names = [name for name in Limits.__annotations__ if not name.startswith("_")]
    names.remove("checkpoints")  # It limits the host, and nothing that the code can do.
    assert len(names) > 10
    for name in names:
        assert "- 777 " in describe(limits=Limits(**{name: 777})), name


def test_the_policy_is_told(tmp_path):
    text = describe(policy=Policy(read=tmp_path, imports=["math"], deny=["while"], network=True))
    assert f"You may read `{tmp_path}`" in text
    assert "import only `math`" in text
    assert "may not use `while`" in text
    assert "no network" not in text
    assert "no network" in describe()


def test_nothing_is_promised_that_is_turned_off():
    text = describe(rollback=False, images=False, final_answer=False, limits=Limits(timeout=None))
    for promise in ("go back", "figures", "final_answer", "seconds"):
        assert promise in describe()
        assert promise not in text


@pytest.mark.parametrize("tools", ["place", [1], [lambda: 1], [place, place]])
def test_tools_without_a_function_or_a_name_are_refused(tools):
    with pytest.raises((TypeError, ValueError), match=r"tool"):
        describe(tools=tools)


def source_of(text):
    return text.split("```")[1].removeprefix("python")


def test_equal_types_are_merged_and_others_of_one_name_told_apart():
    def result(kind):
        return TypedDict("Result", {"item": TypedDict("Item", {"id": kind})})

    def invoice() -> result(int): ...
    def order() -> list[result(int)]: ...
    def message(to: Literal["Result"]) -> result(str) | result(int): ...

    source = source_of(describe(tools=[invoice, order, message]))
    classes = [node.name for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    assert classes == ["Result", "Item", "Result_2", "Item_2"]
    assert "class Result_2(TypedDict):\n    item: Item_2" in source
    assert "class Item_2(TypedDict):\n    id: str" in source
    assert "order() -> list[Result]" in source
    assert re.search(r"message\(to: Literal\['Result'\]\) -> \S*Result_2(,| \|) Result\b", source)


def test_the_code_has_each_class_under_the_name_that_the_prompt_gives_it():
    first, second = (dataclasses.make_dataclass("Query", [(name, int)]) for name in "ab")

    def one(query: first) -> bool:
        return type(query) is first

    def two(query: second) -> bool:
        return type(query) is second

    assert "def two(query: Query_2)" in describe(tools=[one, two])
    assert run("one(Query(a=1)), two(Query_2(b=1))", tools=[one, two]).value == (True, True)


def many(count):
    return {f"tool_{number}": lambda: 1 for number in range(count)} | {"place": place}


def test_many_tools_are_left_out_only_if_the_code_can_search_for_them():
    assert searchable(many(39)).keys() == many(39).keys()
    assert describe(tools=many(1000)).count("def ") == 1001
    tools = searchable(many(1000))
    text = describe(tools=tools)
    assert len(text) < 5000 and "def " not in text and "1,001 functions" in text
    assert "def extra(" in describe(tools=tools | {"extra": place})
    found = run("search_tools('submit an order')", tools=tools).value
    assert found.startswith("def place(order: Order") and "class Size(Enum)" in found
    assert "class Order:" in run("help(place)", tools=tools).stdout


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ("'tool_700'", "def tool_700()"),
        ("'\"place\" AND (NEAR* -x:'", "def place("),
        ("'\\0 \\ud800 place ' * 10**5", "def place("),
        ("''", "No function matches"),
        ("None", "TypeError"),
        ("'place', limit=0", "ValueError"),
    ],
)
def test_a_search_takes_any_words(arguments, told):
    text = str(run(f"search_tools({arguments})", tools=searchable(many(701))))
    assert text.startswith(told) or f"\n{told}" in text


def test_the_search_does_not_take_a_name_that_is_in_use():
    tools = searchable(searchable(many(50) | {"search_tools": place}, taken=["help"]), ["help"])
    assert list(tools)[-3:] == ["search_tools", "search_tools_2", "help_2"]
    assert "search_tools_2(" in describe(tools=tools)
