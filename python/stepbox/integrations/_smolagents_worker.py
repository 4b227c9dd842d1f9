"""What the smolagents executor calls in a worker, which must not have to import smolagents."""

from __future__ import annotations

import builtins
import math
import sys

from stepbox._guest.hooks import when_imported
from stepbox._guest.tools.registry import _installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

namespace = vars(sys.modules["__main__"])
# The worker's copy of each variable from the host, whatever the code has bound its name to since.
_originals: dict[str, object] = {}
_provided: dict[str, object] = {}


class _FileFinder:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, self._files[name]) if name in self._files else None


def prepare(math_names: Iterable[str], module_files: dict[str, str]) -> None:
    # The math functions become built-ins, so that a tool or a variable of the same name wins.
    vars(builtins).update({name: getattr(math, name) for name in math_names})
    # The user's modules are found by file, since the worker may be unable to list their folders.
    if module_files:
        sys.meta_path.append(_FileFinder(module_files))
    wording = "Maybe you meant one of these indexes instead: [{}]"
    when_imported("stepbox._guest.advice.near_keys", lambda it: setattr(it, "wording", wording))


def provide(entries: dict[str, tuple[str, Any]]) -> None:
    """Replace the names that the host has bound: each to a "module", a "pickle" or a "value"."""
    from importlib import import_module
    from pickle import loads

    makers: dict[str, Any] = {"module": import_module, "pickle": loads, "value": lambda it: it}
    values = {name: makers[form](content) for name, (form, content) in entries.items()}
    for name, old in _provided.items():
        if name in namespace and namespace[name] is old:
            del namespace[name]
    _provided.clear()
    _provided.update(values)
    namespace.update(values)


def remember(sent: Iterable[str], changed: list[str], unchanged: Iterable[str]) -> None:
    """Keep the variables that have just been copied in, and bind the unchanged ones' names again.

    A new worker is given only the last of these calls, and so keeps all that were ever `sent`.
    """
    for name in {*changed, *(name for name in sent if name not in _originals)} & namespace.keys():
        _originals[name] = namespace[name]
    namespace.update({name: _originals[name] for name in unchanged if name in _originals})


def delete(names: Iterable[str]) -> None:
    for name in names:
        namespace.pop(name, None)
        _originals.pop(name, None)


def survey() -> dict[str, tuple[str, bool]]:
    """For each variable, its type's name and whether it is still the host's."""
    given = {**_installed, **_provided}
    return {
        name: (type(value).__name__, name in _originals and _originals[name] is value)
        for name, value in list(namespace.items())
        if type(name) is str
        and not name.startswith("__")
        and not (name in given and given[name] is value)
    }


def read(name: str) -> object:
    return namespace[name]


def read_part(path: str, start: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(size)


def locate(code: str, top_line: int, line: int) -> tuple[str, str]:
    """The top-level statement at `top_line`, and the condition of an `assert` at `line`."""
    import ast

    def covers(node: ast.stmt, number: int) -> bool:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return first <= number <= (node.end_lineno or first)

    def source(node: ast.stmt) -> str:
        # Not ast.get_source_segment, which takes quadratic time over a long line.
        lines = code.encode().splitlines(keepends=True)[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        return b"".join(lines)[node.col_offset :].decode()

    tree = ast.parse(code)
    statements = [node for node in tree.body if covers(node, top_line)]
    asserts = [
        node for node in ast.walk(tree) if isinstance(node, ast.Assert) and covers(node, line)
    ]
    return (
        "; ".join(source(node) for node in statements),
        "Assertion failed: " + ast.unparse(asserts[0].test) if len(asserts) == 1 else "",
    )
