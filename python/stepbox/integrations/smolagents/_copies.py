"""Noticing whether a host value has changed since the worker got its copy."""

from __future__ import annotations

import hashlib
import pickle
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from smolagents import AgentImage

from stepbox._host.extension import Exposed


class _Digester(pickle.Pickler):
    """Pickles a value only to digest it. Nothing that this writes is ever loaded."""

    def reducer_override(self, value: Any) -> Any:
        if value is slice:
            return NotImplemented
        if isinstance(value, type | FunctionType | ModuleType | Exposed):
            return slice, (id(value),)
        if isinstance(value, AgentImage):
            return slice, (value.to_raw(),)
        return NotImplemented


def _digest(value: object) -> bytes | None:
    digest = hashlib.sha256()
    try:
        _Digester(SimpleNamespace(write=digest.update), protocol=4).dump(value)
    except Exception:
        return None
    return digest.digest()


class Copy:
    """A host value, as it was when it crossed."""

    def __init__(self, value: object) -> None:
        self.value = value
        self._digest = _digest(value)

    def is_same(self, other: Copy | None) -> bool:
        return other is not None and self.value is other.value and self._digest == other._digest

    def is_equal(self, other: Copy) -> bool:
        return self._digest is not None and self._digest == other._digest
