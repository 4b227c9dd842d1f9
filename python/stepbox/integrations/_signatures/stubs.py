"""Tools, and the classes that they name, as Python definitions without bodies."""

from __future__ import annotations

import enum
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from stepbox._host.extension import distinct_names, field_types, read_tool, shape_of
from stepbox.integrations._signatures.functions import python_name, python_names

Functions = Mapping[str, Callable[..., Any]]
_Naming = Callable[[type], str]
_BRIEF_DOC = 500


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def definitions(shown: Functions, session: Functions, *, is_brief: bool = False) -> str:
    """`shown` are among the functions that the code has, and `session` are its session's tools.

    Brief definitions have the functions first, the start of each docstring, and no comments.
    """
    classes = _classes_of(shown.values())
    has_own = any(map(shape_of, classes))
    # The code has these classes, under names that depend on all of its tools.
    names = distinct_names(list(filter(shape_of, _classes_of(session.values() if has_own else ()))))
    names |= _typed_dict_names(classes, names.values())

    def name_of(kind: type) -> str:
        return names.get(kind, kind.__name__)

    functions = [
        _function(name, read_tool(tool, name_of), is_brief) for name, tool in shown.items()
    ]
    types = dict.fromkeys(filter(None, (_class(kind, name_of, is_brief) for kind in classes)))
    return "\n\n".join([*functions, *types] if is_brief else [*types, *functions])


def _classes_of(tools: Iterable[Callable[..., Any]]) -> list[type]:
    found = (kind for tool in tools for kind in read_tool(tool).get("classes", ()))
    return list(dict.fromkeys(found))


def _typed_dict_names(classes: list[type], taken: Iterable[str]) -> dict[type, str]:
    """Equal ones share a name, and others of one name get a number."""
    kinds = [kind for kind in classes if issubclass(kind, dict) and field_types(kind) is not None]
    used = {*taken, *(kind.__name__ for kind in classes if kind not in kinds)}
    own = {kind.__name__ for kind in kinds}
    by_identity: dict[object, str] = {}
    names = {}
    for kind in kinds:
        if (identity := _identity(kind)) not in by_identity:
            name = kind.__name__
            by_identity[identity] = python_names([name], used | own if name in used else ())[name]
            used.add(by_identity[identity])
        names[kind] = by_identity[identity]
    return names


def _identity(kind: type) -> object:
    """Its definition and those of all TypedDicts that it leads to. Other classes are themselves."""
    reached = [kind]

    def number(part: type) -> str:
        if part not in reached:
            reached.append(part)
        return f"{part.__name__}_{reached.index(part)}"

    return tuple((issubclass(each, dict) and _class(each, number)) or each for each in reached)


def _function(name: str, description: dict[str, Any], is_brief: bool) -> str:
    def shown(text: str | None) -> object:
        return inspect.Parameter.empty if text is None else _Verbatim(text)

    signature: object = "(*args, **kwargs)"
    if "parameters" in description:
        parameters = [
            inspect.Parameter(parameter, kind, default=shown(default), annotation=shown(annotation))
            for parameter, kind, default, annotation in description["parameters"]
        ]
        signature = inspect.Signature(parameters, return_annotation=shown(description["returns"]))
    doc = inspect.cleandoc(description["doc"] or "")
    if is_brief and len(doc) > _BRIEF_DOC:
        doc = f"{doc[:_BRIEF_DOC]}... (help has the rest)"
    return _block(f"def {name}{signature}:", [_docstring(doc)])


def _docstring(doc: str) -> str:
    doc = doc.replace('"""', "'''").replace("\0", "\\0")
    closing = "\n" if "\n" in doc or doc.endswith(('"', "\\")) else ""
    raw = "r" * ("\\" in doc)
    return f'{raw}"""{doc}{closing}"""' if doc else ""


def _block(head: str, lines: list[str]) -> str:
    return head + "\n" + textwrap.indent("\n".join(filter(None, lines)) or "...", "    ")


def _class(kind: type, name_of: _Naming, is_brief: bool = False) -> str | None:
    """A class's definition, or None if its name says all that the model needs."""
    name = name_of(kind)
    if issubclass(kind, enum.Enum):
        members = [f"{member.name} = {_member_value(member)}" for member in kind]
        return _block(f"class {name}(Enum):", members)
    if (fields := field_types(kind, name_of)) is None:
        return None
    if issubclass(kind, dict):
        # Only a type made from a JSON schema has descriptions. The key None holds its own.
        return _typed_dict(
            kind, name, fields, {} if is_brief else getattr(kind, "descriptions", {})
        )
    base = "(NamedTuple)" * issubclass(kind, tuple)
    return _block(f"class {name}{base}:", [f"{key}: {text}" for key, text in fields.items()])


def _member_value(member: enum.Enum) -> str:
    return repr(member.value) if type(member.value) in (int, float, str) else "..."


def _typed_dict(
    kind: Any, name: str, fields: dict[str, str], descriptions: dict[str | None, str]
) -> str:
    has_class_form = all(python_name(key) == key for key in fields)
    lines = [_comment(descriptions.get(None))]
    for key, text in fields.items():
        if key in kind.__optional_keys__ and not text.startswith(("NotRequired[", "Required[")):
            text = f"NotRequired[{text}]"
        lines.append(_comment(descriptions.get(key)))
        lines.append(f"{key}: {text}" if has_class_form else f"{key!r}: {text},")
    if has_class_form:
        return _block(f"class {name}(TypedDict):", lines if fields else [*lines, "..."])
    return _block(f"{name} = TypedDict({name!r}, {{", lines) + "\n})"


def _comment(text: object) -> str:
    return "\n".join(f"# {line}" for line in str(text or "").replace("\0", "").splitlines())
