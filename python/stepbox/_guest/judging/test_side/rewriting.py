"""Adds hooks to the test's syntax tree, where Python offers none."""

from __future__ import annotations

import ast

from stepbox._guest.judging.crossing.classes import is_class, is_stand_in
from stepbox._guest.judging.crossing.stand_ins import real_class

# The names of the hooks, among the test's built-ins.
ASSIGNED_TO = "__assigned_to__"
COMPARED_CLASS = "__compared_class__"
FORMATTED = "__formatted__"
_CLASS_CHECKS = ("assertIs", "assertIsNot", "issubclass")


def compared_class(value: object) -> object:
    """So that `type(result) is Axes` holds, though the result is a stand-in."""
    return (is_class(value) and is_stand_in(value) and real_class(value)) or value


def parse_helper(source: str | bytes, path: str) -> ast.Module:
    """A case's setup, or a module among its files."""
    _add_format_hooks(tree := ast.parse(source, path))
    return tree


def _add_format_hooks(tree: ast.AST) -> None:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr="format" | "format_map", ctx=ast.Load()):
                node.value = _passed_through(FORMATTED, node.value)


def add_hooks(tree: ast.AST) -> None:
    _add_format_hooks(tree)
    for node in ast.walk(tree):
        if type(node) is ast.Attribute and type(node.ctx) is not ast.Load:
            if getattr(node.value, "id", "") != "self":
                node.value = _passed_through(ASSIGNED_TO, node.value)
        elif type(node) is ast.Compare and type(node.ops[0]) in (ast.Is, ast.IsNot):
            node.left, *node.comparators = _as_classes([node.left, *node.comparators])
        elif type(node) is ast.Call and _name_of(node.func) in _CLASS_CHECKS:
            node.args = _as_classes(node.args)


def _name_of(node: ast.expr) -> str:
    return getattr(node, "attr", "") or getattr(node, "id", "")


def _as_classes(operands: list[ast.expr]) -> list[ast.expr]:
    names = [_name_of(each.func if type(each) is ast.Call else each) for each in operands]
    if not {"type", "__class__"} & set(names) or ast.Starred in map(type, operands):
        return operands
    return [_passed_through(COMPARED_CLASS, each) for each in operands]


def _passed_through(hook: str, value: ast.expr) -> ast.expr:
    name = ast.copy_location(ast.Name(hook, ast.Load()), value)
    return ast.copy_location(ast.Call(name, [value], []), value)
