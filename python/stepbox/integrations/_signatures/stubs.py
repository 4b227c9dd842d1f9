"""Tools, and the classes that they name, as Python definitions without bodies."""

from __future__ import annotations

import enum
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from stepbox._host.extension import field_types, read_tool
from stepbox.integrations._signatures.functions import python_name


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def functions_section(tools: Mapping[str, Callable[..., Any]]) -> str:
    """The part of a prompt that shows `tools`, from the descriptions that the code gets too."""
    if not tools:
        return ""
    descriptions = {name: read_tool(tool) for name, tool in tools.items()}
    classes = [kind for each in descriptions.values() for kind in each.get("classes", ())]
    definitions = [
        *filter(None, map(_class, dict.fromkeys(classes))),
        *(_function(name, each) for name, each in descriptions.items()),
    ]
    source = "\n\n".join(definitions)
    return f"These functions are already defined. Do not import them.\n```python\n{source}\n```"


def _function(name: str, description: dict[str, Any]) -> str:
    def shown(text: str | None) -> object:
        return inspect.Parameter.empty if text is None else _Verbatim(text)

    signature: object = "(*args, **kwargs)"
    if "parameters" in description:
        parameters = [
            inspect.Parameter(parameter, kind, default=shown(default), annotation=shown(annotation))
            for parameter, kind, default, annotation in description["parameters"]
        ]
        signature = inspect.Signature(parameters, return_annotation=shown(description["returns"]))
    return _block(f"def {name}{signature}:", [_docstring(description["doc"])])


def _docstring(doc: str | None) -> str:
    doc = inspect.cleandoc(doc or "").replace('"""', "'''").replace("\0", "\\0")
    closing = "\n" if "\n" in doc or doc.endswith(('"', "\\")) else ""
    raw = "r" * ("\\" in doc)
    return f'{raw}"""{doc}{closing}"""' if doc else ""


def _block(head: str, lines: list[str]) -> str:
    return head + "\n" + textwrap.indent("\n".join(filter(None, lines)) or "...", "    ")


def _class(kind: type) -> str | None:
    """A class's definition, or None if its name says all that the model needs."""
    if issubclass(kind, enum.Enum):
        members = [f"{member.name} = {_member_value(member)}" for member in kind]
        return _block(f"class {kind.__name__}(Enum):", members)
    if (fields := field_types(kind)) is None:
        return None
    if issubclass(kind, dict):
        return _typed_dict(kind, fields)
    base = "(NamedTuple)" * issubclass(kind, tuple)
    lines = [f"{name}: {text}" for name, text in fields.items()]
    return _block(f"class {kind.__name__}{base}:", lines)


def _member_value(member: enum.Enum) -> str:
    return repr(member.value) if type(member.value) in (int, float, str) else "..."


def _typed_dict(kind: Any, fields: dict[str, str]) -> str:
    name = kind.__name__
    # Only a type made from a JSON schema has descriptions. The key None holds its own.
    descriptions: dict[str | None, str] = getattr(kind, "descriptions", {})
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


def _comment(text: str | None) -> str:
    return "\n".join(f"# {line}" for line in (text or "").replace("\0", "").splitlines())
