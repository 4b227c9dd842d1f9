"""What a release has made public stays: a later one may add to it, and never takes from it.

Each file in public_api/ is the table of one release, which is never edited. To make the next:

    python tests/structure/test_public_api.py > tests/structure/public_api/VERSION.json
"""

import functools
import importlib
import inspect
import json
import pkgutil
from pathlib import Path

import pytest

import stepbox

TABLES = {
    path.stem: json.loads(path.read_text())
    for path in sorted(Path(__file__).with_name("public_api").glob("*.json"))
}
# The framework that an integration needs, where that has another name.
FRAMEWORKS = {
    "langchain": "langchain_core",
    "openai_agents": "agents",
    "prompt": "stepbox",
    "sentry": "sentry_sdk",
}
PROTOCOLS = {"__call__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__await__"}
PROTOCOLS |= {"__getitem__", "__iter__", "__len__", "__contains__"}
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def is_ours(value):
    return value.__module__.partition(".")[0] == "stepbox"


def default_of(parameter):
    """Its text, if that is the same in every process."""
    if parameter.default is parameter.empty:
        return ""
    is_plain = type(parameter.default) in (type(None), bool, int, float, str, bytes, tuple)
    return f"={parameter.default!r}" if is_plain else "=..."


def parameters_of(function):
    """Each as its kind, its name and its default: "KEYWORD_ONLY limits=None"."""
    return [
        f"{each.kind.name} {name}{default_of(each)}"
        for name, each in inspect.signature(function).parameters.items()
        if not name.startswith("_")
    ]


def members_of(kind):
    """Those that stepbox defines, and not those that a framework's base class does."""
    members = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        for name in [*inspect.get_annotations(base), *vars(base)]:
            is_pydantics = name in ("model_config", "model_post_init")
            if name in PROTOCOLS or not (name.startswith("_") or is_pydantics):
                members[name] = getattr(kind, name, None)
    return members


def entry_for(value):
    if isinstance(value, type):
        ours = filter(is_ours, value.__mro__)
        bases = {base.__name__ for each in ours for base in each.__bases__}
        public = sorted(name for name in bases - {"object", "Frozen"} if name[0] != "_")
        entry = {"kind": "class", "bases": public}
        if inspect.isfunction(value.__init__) or inspect.isfunction(value.__new__):
            maker = value.__init__ if inspect.isfunction(value.__init__) else value.__new__
            entry["parameters"] = parameters_of(functools.partial(maker, None))
        return entry
    if inspect.isfunction(value) or inspect.ismethod(value):
        kind = "async function" if inspect.iscoroutinefunction(value) else "function"
        return {"kind": kind, "parameters": parameters_of(value)}
    return {"kind": "attribute"}


def table_of(module):
    table = {}
    for name in module.__all__:
        value = getattr(module, name)
        table[name] = entry_for(value)
        if isinstance(value, type):
            table[name]["pickled_as"] = value.__module__
            for member, found in members_of(value).items():
                table[f"{name}.{member}"] = entry_for(found)
    return table


def broken_calls(before, now):
    """How a call that suited the parameters `before` could fail or mean something else `now`."""
    before, now = ([each.split(" ", 1) for each in side] for side in (before, now))
    kinds = {text.partition("=")[0]: kind for kind, text in now}
    texts = {text.partition("=")[0]: text for _, text in now}
    for place, (kind, text) in enumerate(before):
        name, has_default, _ = text.partition("=")
        if kind.startswith("VAR_"):
            if kind not in kinds.values():
                yield f"*{name} is gone"
        elif name not in kinds:
            yield f"{name} is gone"
        elif kinds[name] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is now {kinds[name]}"
        elif kind in BY_POSITION and list(kinds).index(name) != place:
            yield f"{name} has moved"
        elif has_default and texts[name] != text:
            yield f"{text} is now {texts[name]}"
    known = {text.partition("=")[0] for _, text in before}
    for kind, text in now:
        if "=" not in text and text not in known and not kind.startswith("VAR_"):
            yield f"{text} is new and required"


def losses(before, now):
    for name, old in before.items():
        if (new := now.get(name)) is None:
            yield f"{name} is gone"
        elif new["kind"] != old["kind"]:
            yield f"{name} is no longer of the kind {old['kind']!r}"
        else:
            for base in set(old.get("bases", ())) - set(new.get("bases", ())):
                yield f"{name} is no longer a {base}"
            for fault in broken_calls(old.get("parameters", ()), new.get("parameters", ())):
                yield f"{name}: {fault}"


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in TABLES for name in TABLES[release]]
)
def test_a_module_keeps_what_it_has_released(release, name):
    if name.startswith("stepbox.integrations."):
        short = name.rpartition(".")[2]
        pytest.importorskip(FRAMEWORKS.get(short, short))
    module, before = importlib.import_module(name), TABLES[release][name]
    assert list(losses(before, table_of(module))) == []
    for each, entry in before.items():
        if home := entry.get("pickled_as"):
            assert getattr(importlib.import_module(home), each) is getattr(module, each)


@pytest.mark.parametrize(
    ("now", "faults"),
    [
        (lambda a, b=1, new=0, *, c=2, newer=0, **rest: 0, []),
        (lambda a=0, b=1, c=2, **others: 0, []),
        (lambda a, b=1, **rest: 0, ["c is gone"]),
        (lambda a, b=1, *, c=2: 0, ["*rest is gone"]),
        (lambda a, new=0, b=1, *, c=2, **rest: 0, ["b has moved"]),
        (lambda a, *, b=1, c=2, **rest: 0, ["b is now KEYWORD_ONLY"]),
        (lambda a, b=1, *, c=3, **rest: 0, ["c=2 is now c=3"]),
        (lambda a, b=1, *, c=2, new, **rest: 0, ["new is new and required"]),
    ],
)
def test_a_signature_may_only_grow(now, faults):
    before = parameters_of(lambda a, b=1, *, c=2, **rest: 0)
    assert list(broken_calls(before, parameters_of(now))) == faults


@pytest.mark.parametrize(
    ("framework", "functions"),
    [
        ("dspy", "prepare_step"),
        ("smolagents", "prepare, provide, remember, delete, survey, read, read_part, locate"),
    ],
)
def test_what_released_clients_call_in_a_worker_needs_no_framework(framework, functions):
    imports = f"from stepbox.integrations._{framework}_worker import {functions}"
    assert stepbox.run(f"import sys\n{imports}\n{framework!r} in sys.modules").value is False


if __name__ == "__main__":
    from stepbox import integrations

    found = pkgutil.iter_modules(integrations.__path__, "stepbox.integrations.")
    names = ["stepbox", "stepbox.events", *(each.name for each in found if "._" not in each.name)]
    modules = []
    for name in names:
        entries = table_of(importlib.import_module(name)).items()
        lines = ",\n".join(f"    {json.dumps(key)}: {json.dumps(entry)}" for key, entry in entries)
        modules.append(f"  {json.dumps(name)}: {{\n{lines}\n  }}")
    print("{\n" + ",\n".join(modules) + "\n}")
