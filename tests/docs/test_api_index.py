"""The index of the API has every public name, and no name that the code lacks."""

import ast
import importlib
import inspect
import pkgutil
import re
import sys
import textwrap
from pathlib import Path

import pytest

import stepbox.integrations
from skips import not_applicable

INDEX = Path(__file__).parents[2] / "docs" / "reference" / "api-index.md"
MODULES = [
    "stepbox",
    "stepbox.events",
    *(
        f"stepbox.integrations.{module.name}"
        for module in pkgutil.iter_modules(stepbox.integrations.__path__)
        if not module.name.startswith("_")
    ),
]
NEED_PYTHON_3_11 = ("langchain", "mcp", "pydantic_ai", "ray")
# tests/sandboxes checks these, where their frameworks are installed.
APART = ["stepbox.integrations.deepagents", "stepbox.integrations.inspect_ai"]


def indexed():
    """{module: {name: members}}, from the first and last cell of each row under a package."""
    modules = {}
    for section in INDEX.read_text().split("\n## ")[1:]:
        package, *lines = section.splitlines()
        for cells in (line.split("|")[1:-1] for line in lines if line.startswith("| `")):
            for name in re.findall("`(.+?)`", cells[0]):
                module, _, name = f"{package}.{name}".rpartition(".")
                modules.setdefault(module, {})[name] = set(re.findall("`(.+?)`", cells[-1]))
    return modules


def is_ours(thing):
    return thing.__module__.partition(".")[0] == "stepbox"


def declared(cls):
    return {*vars(cls), *inspect.get_annotations(cls)}


def assigned_to_self(cls):
    for method in map(inspect.unwrap, filter(inspect.isfunction, vars(cls).values())):
        if is_ours(method) and Path(method.__code__.co_filename).is_file():  # Not a generated one.
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name


def members(thing):
    """The public methods, properties and fields that no framework's base class has."""
    if not inspect.isclass(thing):
        return set()
    ours, inherited = set(), set()
    for cls in thing.__mro__:
        if is_ours(cls):
            ours |= {*declared(cls), *assigned_to_self(cls)}
        else:
            inherited |= declared(cls)
    return {name for name in ours - inherited if not name.startswith("_")}


def test_the_index_has_every_public_module_and_no_other():
    assert sorted(indexed()) == sorted(MODULES)


def check_module(name):
    module = importlib.import_module(name)
    in_code = {public: members(getattr(module, public)) for public in module.__all__}
    assert indexed()[name] == in_code, f"{INDEX.name} needs the same change as the code"


@pytest.mark.parametrize("name", [name for name in MODULES if name not in APART])
def test_the_index_agrees_with_a_modules_names_and_their_members(name):
    if sys.version_info < (3, 11) and name.endswith(NEED_PYTHON_3_11):
        not_applicable("this framework needs Python 3.11")
    check_module(name)
