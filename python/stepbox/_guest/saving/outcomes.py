"""What saving and loading share: how a value fails, and how that is told."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Not the stop that ends a request at a limit.
FAILURES = (Exception, SystemExit)
# Pickling takes about four levels for each link of a chain of objects.
_DEPTH = 20_000


def reason_for(fault: BaseException) -> str:
    try:
        return f"{type(fault).__name__}: {fault}"[:300]
    except FAILURES:
        return type(fault).__name__


@contextmanager
def deep_recursion(depth: int = _DEPTH) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, depth))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def version_of(package: str) -> str | None:
    if package in sys.stdlib_module_names or package == "stepbox":
        return None
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    return str(version)[:100] if isinstance(version, str) else None
