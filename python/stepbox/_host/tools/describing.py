"""A tool's docstring, its signature and the classes named there, for the code and for prompts."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from types import GenericAlias
from typing import Any, TypeGuard

from stepbox._host.tools.coroutines import is_async
from stepbox._host.tools.namespaces import Help, Namespace
from stepbox._values.shapes import shape_of

Naming = Callable[[type], str]

_MAX_DEFAULT_LENGTH = 80
_SECRET = re.compile("key|token|secret|passw|auth|credential|cookie|dsn", re.IGNORECASE)
_FORWARD_REFERENCE = re.compile(r"ForwardRef\('([^']*)'[^()]*\)")
_STRING = r"""(?P<string>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_NAME_OR_STRING = re.compile(rf"{_STRING}|(?<![.\w])\w+")
_PART_OF_A_TYPE = re.compile(
    rf"{_STRING}"
    r"|<(?P<member>\w+\.\w+): .*?>"
    r"|(?:(?:[^\W\d]\w*|<locals>)\.)+"  # The module in front of a name.
    r"|(?P<none>\bNone)Type\b"
)


def _is_class(annotation: object) -> TypeGuard[type]:
    # On Python 3.10, list[int] passes for a class.
    return isinstance(annotation, type) and not issubclass(type(annotation), GenericAlias)


def _innermost(tool: Any) -> Any:
    """The function whose module gives meaning to the names in annotations."""
    while isinstance(tool, functools.partial):
        tool = tool.func
    return inspect.unwrap(tool)


def _doc(tool: Any) -> str | None:
    while isinstance(tool, functools.partial) and "__doc__" not in vars(tool):
        tool = tool.func
    doc = getattr(tool, "__doc__", None)
    return str.__str__(doc) if isinstance(doc, str) else None


def _bound_keywords(tool: Any) -> set[str]:
    if isinstance(tool, functools.partial):
        return {*tool.keywords, *_bound_keywords(tool.func)}
    return set()


def _default_text(parameter: inspect.Parameter, is_bound: bool) -> str | None:
    """A default stays in the host, and is shown only if it looks like no key."""
    default = parameter.default
    if default is parameter.empty:
        return None
    if default is None or type(default) is bool:
        return repr(default)
    if is_bound:
        return "..."
    if shape_of(type(default)) == "enum":
        return f"{type(default).__name__}.{default.name}"
    is_number = type(default) is float or (type(default) is int and abs(default) < 2**64)
    is_empty = type(default) in (str, tuple, list, dict) and not default
    is_word = type(default) is str and not _SECRET.search(parameter.name) and "@" not in default
    if (is_number or is_empty or is_word) and len(repr(default)) <= _MAX_DEFAULT_LENGTH:
        return repr(default)
    return "..."


def _annotated_parts(annotation: object) -> Iterator[object]:
    """What Annotated adds may be any object of the host's, so it is not shown."""
    parts = getattr(annotation, "__args__", ())
    for part in parts if isinstance(parts, tuple) else ():
        if hasattr(part, "__metadata__"):
            yield part
        else:
            yield from _annotated_parts(part)


def _annotation_text(annotation: object) -> str | None:
    """The annotation as the code would write it, where classes go by their bare names."""
    if annotation is inspect.Parameter.empty:
        return None
    if _is_class(annotation) and annotation is not type(None):
        return annotation.__name__
    if hasattr(annotation, "__metadata__"):
        return _annotation_text(getattr(annotation, "__origin__", object))
    text = annotation if isinstance(annotation, str) else repr(annotation)
    text = "None" if annotation is type(None) else text
    for part in _annotated_parts(annotation):
        text = text.replace(repr(part), str(_annotation_text(part)))
    return _PART_OF_A_TYPE.sub(
        lambda part: part["string"] or part["member"] or part["none"] or "",
        _FORWARD_REFERENCE.sub(r"\1", text),
    )


def _signature(tool: Callable[..., Any]) -> inspect.Signature | None:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    try:
        return inspect.signature(tool, **options)
    except (TypeError, ValueError):
        return None


def _names_around(owner: Any) -> dict[str, Any]:
    module = sys.modules.get(getattr(owner, "__module__", ""))
    names = dict(getattr(owner, "__globals__", None) or getattr(module, "__dict__", {}))
    if inspect.isfunction(owner):
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            try:
                names[name] = cell.cell_contents
            except ValueError:
                continue  # The name is not bound yet.
    return names


def _resolved(annotation: object, owner: Any) -> object:
    """What a postponed annotation stands for, or its text if that cannot be known."""
    text = getattr(annotation, "__forward_arg__", annotation)
    if not isinstance(text, str):
        return annotation
    try:
        found = eval(text, _names_around(owner))
    except Exception:  # It may be any expression, or name what only a type checker imports.
        return text
    # An annotation that is a remark may happen to name a variable, which may hold a key.
    is_type = _is_class(found) or isinstance(getattr(found, "__args__", None), tuple)
    return found if is_type else text


def _named_in(text: str, owner: Any) -> Iterator[object]:
    """What the names in an annotation stand for, each alone, so that an unknown one hides none."""
    names = _names_around(owner)
    for path in re.findall(r"[^\W\d][\w.]*", text):
        first, *rest = path.split(".")
        found = names.get(first)
        for name in rest:
            found = getattr(found, name, None)
        if not isinstance(found, str):
            yield found


def _fields(kind: Any) -> dict[str, object] | None:
    """The annotations of a class that is only its fields. None for any other class."""
    shape = shape_of(kind)
    if shape == "model":
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if shape == "dataclass":
        return {field.name: field.type for field in sys.modules["dataclasses"].fields(kind)}
    if shape == "tuple":
        return dict.fromkeys(kind._fields, "Any") | getattr(kind, "__annotations__", {})
    is_typed_dict = issubclass(kind, dict) and hasattr(kind, "__optional_keys__")
    return dict(kind.__annotations__) if is_typed_dict else None


def _collect_classes(annotation: Any, owner: Any, found: dict[int, Any]) -> None:
    if id(annotation) in found:
        return
    found[id(annotation)] = annotation
    parts: list[object] = []
    text = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(text, str):
        parts += _named_in(text, owner)
    elif isinstance(getattr(annotation, "__args__", None), tuple):
        parts += [getattr(annotation, "__origin__", None), *annotation.__args__]
    elif _is_class(annotation):
        parts, owner = list((_fields(annotation) or {}).values()), annotation
    elif shape_of(type(annotation)) == "enum":  # A Literal holds the member.
        parts.append(type(annotation))
    for part in parts:
        _collect_classes(part, owner, found)


def _classes_in(annotation: Any, owner: Any) -> Iterator[type]:
    """The classes that an annotation itself names, in the order of its text."""
    text = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(text, str):
        yield from filter(_is_class, _named_in(text, owner))
    elif isinstance(getattr(annotation, "__args__", None), tuple):
        origin = (
            None if hasattr(annotation, "__metadata__") else getattr(annotation, "__origin__", None)
        )
        for part in (origin, *annotation.__args__):
            yield from _classes_in(part, owner)
    elif _is_class(annotation):
        yield annotation
    elif shape_of(type(annotation)) == "enum":
        yield type(annotation)


def _text_with_names(annotation: object, owner: Any, name_of: Naming | None) -> str | None:
    text = _annotation_text(annotation)
    if text is None or name_of is None:
        return text
    coming: dict[str, list[str]] = {}
    for kind in _classes_in(annotation, owner):
        coming.setdefault(kind.__name__, []).append(name_of(kind))

    def rename(part: re.Match[str]) -> str:
        names = coming.get(part[0], [part[0]])
        return names.pop(0) if len(names) > 1 else names[0]

    return _NAME_OR_STRING.sub(rename, text)


def field_types(kind: type, name_of: Naming | None = None) -> dict[str, str] | None:
    """The type of each field of a model, dataclass, named tuple or TypedDict, as text."""
    if (fields := _fields(kind)) is None:
        return None
    return {
        name: str(_text_with_names(_resolved(each, kind), kind, name_of))
        for name, each in fields.items()
    }


def read_tool(tool: Callable[..., Any], name_of: Naming | None = None) -> dict[str, Any]:
    """`doc` and `is_async`, and if there is a signature, `parameters`, `returns` and `classes`.

    Each parameter is its name, its kind, and the texts of its default and annotation, or None.
    In those texts, `name_of` says what each class is called.
    """
    owner = _innermost(tool)
    description: dict[str, Any] = {"doc": _doc(tool), "is_async": is_async(tool) or is_async(owner)}
    if (signature := _signature(tool)) is None:
        return description
    found: dict[int, Any] = {}

    def text_of(annotation: object) -> str | None:
        annotation = _resolved(annotation, owner)
        _collect_classes(annotation, owner, found)
        return _text_with_names(annotation, owner, name_of)

    bound = _bound_keywords(tool)
    description["parameters"] = [
        (name, int(each.kind), _default_text(each, name in bound), text_of(each.annotation))
        for name, each in signature.parameters.items()
    ]
    description["returns"] = text_of(signature.return_annotation)
    description["classes"] = [each for each in found.values() if _is_class(each)]
    return description


def describe(tool: Callable[..., Any]) -> dict[str, object]:
    """What stepbox._guest.stubs makes a function from. Its classes are those that can be sent."""
    if isinstance(tool, Namespace):
        return {"doc": None, "is_async": False, "form": "namespace"}
    description = read_tool(tool)
    if isinstance(tool, Help):
        description["form"] = "help"
    if "classes" in description:
        description["classes"] = [kind for kind in description["classes"] if shape_of(kind)]
    return description


async def describe_member(namespace: Namespace, name: str | None) -> object:
    """For `inspect` in the code. Without a name it gives the members' names, for `dir`."""
    members = await namespace.members()
    if name is None:
        return list(members)
    if name not in members:
        raise AttributeError(f"there is no function {name[:100]!r}")
    return describe(members[name])
