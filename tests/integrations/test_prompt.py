import ast
import dataclasses
import enum
import functools
from typing import Annotated

import pytest

from stepbox import Limits, Policy
from stepbox.integrations.prompt import describe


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
