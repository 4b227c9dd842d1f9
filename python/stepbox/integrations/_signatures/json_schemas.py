"""Reading a tool's JSON schema as Python types."""

import json
import re
from typing import Any

from stepbox.integrations._signatures.functions import Argument, Schema, python_names

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_REFERENCE = re.compile(r'"\$ref": ("(?:\\.|[^"\\])*")')
_Node = dict[str, Any]


class _Type:
    """An annotation: its text, the types that it is made of, and if it is a union with None."""

    def __init__(self, text: str, *parts: object) -> None:
        self._text = text
        self.__args__ = parts
        self.is_nullable = False

    def __repr__(self) -> str:
        return self._text


_ANY, _NONE = _Type("Any"), _Type("None")


def _generic(name: str, *parts: _Type) -> _Type:
    return _Type(f"{name}[{', '.join(map(repr, parts))}]", *parts)


def _union(members: list[_Type]) -> _Type:
    if not members:
        return _ANY
    union = _Type(" | ".join(dict.fromkeys(map(repr, members))), *members)
    union.is_nullable = any(each is _NONE or each.is_nullable for each in members)
    return union


def _node(schema: object) -> _Node:
    """A schema may also be `true` or `false`."""
    return schema if isinstance(schema, dict) else {}


def _required(node: _Node) -> list[str]:
    names = node.get("required")
    return names if isinstance(names, list) else []


class SchemaReader:
    """Reads the tools of one prompt, in which objects that differ must have names that differ."""

    def __init__(self) -> None:
        self._objects: dict[str, _Type] = {}
        self._names = {"Any", "Literal", "NotRequired", "TypedDict"}
        self._root: _Node = {}
        self._references: dict[str, _Type] = {}

    def read(self, tool: str, parameters: _Node, returns: _Node | None = None) -> Schema:
        self._root, self._references = parameters, {}
        node = self._target(parameters["$ref"]) if "$ref" in parameters else parameters
        properties, required = self._arguments_of(node, set())
        properties = properties | {name: {} for name in required if name not in properties}
        arguments = [
            Argument(
                name,
                self._type(each, f"{tool} {name}"),
                name in required,
                _node(each).get("default", ...),
                str(_node(each).get("description") or "") or None,
            )
            for name, each in properties.items()
        ]
        others = node.get("additionalProperties", "properties" not in node)
        is_open = others is not False or "patternProperties" in node
        if returns is None:
            return Schema(arguments, is_open)
        self._root, self._references = returns, {}
        return Schema(arguments, is_open, self._type(returns, f"{tool} result"))

    def _arguments_of(self, node: _Node, seen: set[int]) -> tuple[_Node, list[str]]:
        """Its properties and those of its branches, and the names that every call needs."""
        if id(node) in seen:
            return {}, []
        seen.add(id(node))
        properties, required = dict(_node(node.get("properties"))), list(_required(node))
        for key in ("allOf", "anyOf", "oneOf", "then", "else"):
            given = node.get(key, [])
            for branch in map(_node, given if isinstance(given, list) else [given]):
                reference = branch.get("$ref")
                target = self._target(reference) if isinstance(reference, str) else branch
                more, needed = self._arguments_of(target, seen)
                required += needed if key == "allOf" else []
                for name, each in more.items():
                    if name not in properties:
                        properties[name] = each
                    elif name not in _node(node.get("properties")) and each != properties[name]:
                        properties[name] = {"anyOf": [properties[name], each]}
        return properties, required

    def _target(self, reference: str) -> _Node:
        """What a reference within the schema points to. Any other is never fetched."""
        found: Any = self._root if reference.startswith("#") else {}
        for step in reference.split("/")[1:]:
            found = _node(found).get(step.replace("~1", "/").replace("~0", "~"))
        return _node(found)

    def _type(self, schema: object, place: str) -> _Type:
        """`place` names an object that has no title."""
        node = _node(schema)
        if isinstance(reference := node.get("$ref"), str):
            return self._referred(reference, place)
        if values := [node["const"]] if "const" in node else node.get("enum"):
            return _Type(f"Literal[{', '.join(map(repr, values))}]")
        if members := node.get("anyOf") or node.get("oneOf"):
            return _union([self._type(member, place) for member in members])
        if len(node.get("allOf", ())) == 1:
            return self._type(node["allOf"][0], place)
        kind = node.get("type", "object" if "properties" in node else None)
        if isinstance(kind, list):
            return _union([self._type(node | {"type": each}, place) for each in kind])
        if kind == "array":
            if isinstance(items := node.get("prefixItems", node.get("items")), list) and items:
                return _generic("tuple", *(self._type(item, place) for item in items))
            return _generic("list", self._type(items, f"{place} item"))
        if kind == "object" and node.get("properties"):
            return self._object(node, place)
        if kind == "object":
            values = self._type(node.get("additionalProperties"), f"{place} value")
            return _generic("dict", _Type("str"), values)
        return _NONE if kind == "null" else _Type(_SCALARS.get(str(kind), "Any"))

    def _referred(self, reference: str, place: str) -> _Type:
        target = self._target(reference)
        place = reference.rpartition("/")[2] if "/" in reference else place
        if target.get("properties"):
            return self._object(target, place)
        if reference not in self._references:
            self._references[reference] = _ANY  # Stands in where the type refers to itself.
            self._references[reference] = self._type(target, place)
        return self._references[reference]

    def _object(self, node: _Node, place: str) -> _Type:
        """A TypedDict, which is shown and never instantiated."""
        if (identity := self._identity(node)) in self._objects:
            return self._objects[identity]
        words = re.findall(r"[^\W_]+", str(node.get("title") or place))
        wanted = "".join(word[0].upper() + word[1:] for word in words) or "Object"
        name = python_names([wanted], self._names)[wanted]
        self._names.add(name)
        fields = _node(node["properties"])
        descriptions = {key: _node(each).get("description") for key, each in fields.items()}
        kind: Any = type(name, (dict,), {"__optional_keys__": fields.keys() - _required(node)})
        kind.descriptions = {None: node.get("description"), **descriptions}
        # The type is recorded before its fields are read, since they may refer to it.
        self._objects[identity] = _Type(name, kind)
        try:
            kind.__annotations__ = {
                key: self._type(each, f"{name} {key}") for key, each in fields.items()
            }
        except Exception:
            del self._objects[identity]  # Another tool would be shown it without its fields.
            raise
        return self._objects[identity]

    def _identity(self, node: _Node) -> str:
        """An object's schema and all that it refers to, which two tools may define differently."""
        texts, seen = [json.dumps(node, default=repr)], set()
        for text in texts:
            for reference in _REFERENCE.findall(text):
                if reference not in seen:
                    seen.add(reference)
                    texts.append(json.dumps(self._target(json.loads(reference)), default=repr))
        return "\n".join(texts)
