"""What the C++ codec calls for the types that it does not know."""

from __future__ import annotations

import sys

from stepbox._values.formats import (
    OBJECT,
    Format,
    Inconsistent,
    Reduced,
    Uncopyable,
    check_attribute_names,
    named,
)
from stepbox._values.opaque import Opaque
from stepbox._values.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The module of ours that converts each package's types. Nothing else is ever imported for a value.
_MODULE_FOR_PACKAGE = {
    "pandas": "frames",
    "numpy": "arrays",
    "PIL": "images",
    "datetime": "times",
    "zoneinfo": "times",
    "decimal": "numeric",
    "fractions": "numeric",
    "uuid": "identifiers",
    "pathlib": "identifiers",
    "ipaddress": "identifiers",
    "builtins": "containers",
    "collections": "containers",
}
_PACKAGE_FOR_TAG = {
    **dict.fromkeys((0, 1, 1004), "datetime"),
    **dict.fromkeys((4, 30), "decimal"),
    37: "uuid",
    **dict.fromkeys((40, 1040, *range(64, 88)), "numpy"),
}


def _module_for(package: str) -> Any:
    name = "stepbox._values." + _MODULE_FOR_PACKAGE[package]
    __import__(name)
    return sys.modules[name]


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def have_formats(packages: set[str]) -> bool:
    return packages <= _MODULE_FOR_PACKAGE.keys()


def _record(type_name: str, fields: dict[str, Any]) -> Record:
    check_attribute_names(fields)
    return Record(type_name, **fields)


class Converter:
    """The part that both sides share. A side adds its own formats and `reduce`."""

    def __init__(self, formats: dict[str, Format]) -> None:
        self._formats: dict[str | int, Format] = {
            "opaque": Format(Opaque, str, str),
            "record": Format(_record, str, dict),
        }
        self._formats.update(formats.items())

    def reduce(self, value: Any, room: int) -> Reduced:
        """(tag, content); (None, a built-in value to send instead); or None if over `room`."""
        kind = type(value)
        if kind is Opaque:
            return named("opaque", value.type_name, value.text)
        if kind is Record:
            return named("record", value._type_name, vars(value))
        tried = None
        for base in kind.__mro__:
            package = package_of(base)
            if package != tried and package in _MODULE_FOR_PACKAGE:
                tried = package
                reduced: Reduced = _module_for(package).reduce(value, room)
                if reduced is not NotImplemented:
                    return reduced
        raise Uncopyable(value)

    def let_threads_run(self) -> None:
        """Called during a long decoding: the interpreter hands over the GIL only in Python code."""

    def weigh(self, content: Any) -> int:
        """The bytes that the object made from `content` takes, beyond its parts."""
        found = self._format(OBJECT, content)
        if isinstance(found.weight, int):
            return found.weight
        try:
            return found.weight(*content[1:])
        except Exception:
            raise ValueError(f"the value is malformed: {content[0]} has the wrong parts") from None

    def build(self, tag: int, content: Any) -> object:
        """Makes an object from untrusted content."""
        found = self._format(tag, content)
        name, parts = (content[0], content[1:]) if tag == OBJECT else (f"tag {tag}", [content])
        if not found.accepts(parts):
            raise ValueError(f"the value is malformed: {name} has the wrong parts")
        try:
            return found.build(*parts)
        except Inconsistent as error:
            raise ValueError(f"{error.subject or name} cannot be rebuilt: {error}") from None
        except Exception as error:
            # Libraries quote what they reject, and that could be the object behind a handle.
            raise ValueError(f"{name} cannot be rebuilt ({type(error).__name__})") from error

    def _format(self, tag: int, content: Any) -> Format:
        key: str | int = tag
        if tag == OBJECT:
            if type(content) is not list or not content or type(content[0]) is not str:
                raise ValueError("the value is malformed: an object has no type name")
            key = content[0][:100]
        if key not in self._formats:
            package = key.partition(".")[0] if isinstance(key, str) else _PACKAGE_FOR_TAG.get(key)
            if package in _MODULE_FOR_PACKAGE:
                try:
                    self._formats.update(_module_for(package).FORMATS)
                except ImportError as error:
                    raise ValueError(f"the value needs {package} on both sides: {error}") from None
            if key not in self._formats:
                raise ValueError(f"the value has an unknown tag or type: {key!r}")
        return self._formats[key]
