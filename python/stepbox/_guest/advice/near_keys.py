"""The keys that a KeyError nearly hit. Finding them runs none of the code."""

from __future__ import annotations

import ast
import sys
import traceback
import warnings
from collections import ChainMap, UserDict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import FrameType
from typing import Any

from stepbox._guest.advice import origin
from stepbox._guest.step import sources

_MOST_KEYS = 5000
_LONGEST_KEY = 200
_MOST_SEARCHED = 50
_LOOKUP_METHODS = ("pop", "groupby", "sort_values", "set_index", "drop", "remove")
# For several labels, pandas gives a sentence in place of the key. These variables hold the labels.
_PANDAS_LABELS = ("not_found", "bad_keys", "missing", "labels", "key")
_UNKNOWN: Any = object()

# A framework whose models know other words sets this.
wording = "Close keys: {}."


def suggest(error: KeyError) -> str | None:
    steps = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if sources.is_step(frame.f_code.co_filename)
    ]
    if len(error.args) != 1 or not steps or not steps[-1][1]:
        return None
    for missing in filter(_is_plain, [*error.args, *_pandas_labels(error)]):
        for container in _containers(*steps[-1], missing):
            keys = [key for key in islice(_keys(container), _MOST_KEYS) if _is_plain(key)]
            if missing not in keys and (close := _close(missing, keys)):
                listed = ", ".join(map(repr, close))
                return f"The key {missing!r} is not there. {wording.format(listed)}"
    return None


def _is_plain(key: Any) -> bool:
    return type(key) is str or (type(key) is int and abs(key) < 10**18)


def _pandas_labels(error: KeyError) -> list[Any]:
    scope = origin.library_locals(error)[0] if origin.package(error).startswith("pandas.") else {}
    labels = next((scope[name] for name in _PANDAS_LABELS if name in scope), None)
    is_several = type(labels).__name__ in ("list", "ndarray", "Index")
    return list(labels[:10]) if labels is not None and is_several else [labels]


def _containers(frame: FrameType, line: int, missing: object) -> Iterator[object]:
    """What the failing line may have looked the key up in, likeliest first."""
    scope = ChainMap(dict(frame.f_locals), frame.f_globals)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They were given when the step was compiled.
        tree = ast.parse(sources.text(frame.f_code.co_filename))
    nodes = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.expr) and node.lineno <= line <= (node.end_lineno or node.lineno)
    ]
    owners = [_resolve(owner, scope) for owner in _lookups(nodes, scope, missing)]
    yield from owners
    if not owners or any(owner is _UNKNOWN for owner in owners):
        # A comprehension's variable is gone by now, and itemgetter or format has no subscript.
        names = [part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)]
        yield from _within(scope.get(name) for name in dict.fromkeys(part.id for part in names))


def _lookups(
    nodes: list[ast.expr], scope: Mapping[str, Any], missing: object
) -> Iterator[ast.expr]:
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr in _LOOKUP_METHODS:
            yield node.value
        elif isinstance(node, ast.Subscript):
            key = _resolve(node.slice, scope)
            if not _is_plain(key) or key == missing:
                yield node.value


def _within(roots: Iterable[Any]) -> Iterator[object]:
    """`roots`, and the first few things in them, breadth first."""
    pending = deque(roots)
    for _ in range(_MOST_SEARCHED):
        if not pending:
            return
        yield (value := pending.popleft())
        if isinstance(value, dict):
            inner: Iterable[object] = islice(dict.values(value), _MOST_SEARCHED)
        else:
            inner = value[:3] if type(value) in (list, tuple) else ()
        pending += [item for item in inner if issubclass(type(item), dict | list | tuple)]


def _resolve(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = _resolve(node.operand, scope)
        return -number if type(number) is int else _UNKNOWN
    if isinstance(node, ast.Name):
        return scope.get(node.id, _UNKNOWN)
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {
            key.value: _resolve(value, scope)
            for key, value in pairs
            if isinstance(key, ast.Constant)
        }
    if isinstance(node, ast.Attribute):
        from inspect import getattr_static

        owner = _resolve(node.value, scope)
        return owner if node.attr in ("loc", "at") else getattr_static(owner, node.attr, _UNKNOWN)
    if isinstance(node, ast.Subscript):
        outer, key = _resolve(node.value, scope), _resolve(node.slice, scope)
        if isinstance(outer, dict) and _is_plain(key):
            return dict.get(outer, key, _UNKNOWN)
        if type(outer) in (list, tuple) and type(key) is int and -len(outer) <= key < len(outer):
            return outer[key]
    return _UNKNOWN


def _keys(container: Any) -> Iterable[object]:
    if issubclass(type(container), UserDict):
        container = vars(container).get("data")
    if isinstance(container, dict):
        return dict.keys(container)
    pandas = sys.modules.get("pandas")
    if pandas is not None and type(container) in (pandas.DataFrame, pandas.Series):
        return (key for axis in reversed(container.axes) for key in axis)
    return ()


def _close(missing: str | int, keys: list[Any]) -> list[object]:
    from difflib import get_close_matches

    def plain(key: object) -> str:
        return str(key)[:_LONGEST_KEY].strip().casefold()

    # A number is close only to its own spelling: 17 is no misprint of 170.
    cutoff = 1.0 if plain(missing).isdecimal() else 0.7
    spelled = {plain(key): key for key in reversed(keys)}
    return [spelled[text] for text in get_close_matches(plain(missing), spelled, 3, cutoff)]
