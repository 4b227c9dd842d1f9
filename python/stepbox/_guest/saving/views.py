"""Variables that are views of one numpy array, which pickle alone would make independent."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any


def find_views(values: Iterable[Any]) -> dict[int, tuple[Any, ...]]:
    """By each view's id, the arguments of rebuild.array_view.

    Only among `values` themselves: pandas counts the views that it holds, and relies on the count.
    """
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    families: dict[int, dict[int, Any]] = {}
    for array in values:
        if type(array) is ndarray and array.size and not array.dtype.hasobject:
            owner = array
            while type(owner.base) is ndarray:
                owner = owner.base
            families.setdefault(id(owner), {})[id(array)] = array
    views = {}
    for family in families.values():
        whole = [each for each in family.values() if each.flags.forc and each.flags.writeable]
        base = max(whole, key=lambda each: each.nbytes, default=None)
        for array in family.values():
            if base is not None and array is not base and array.flags.writeable:
                offset = _address(array) - _address(base)
                reach = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
                first = offset + sum(each for each in reach if each < 0)
                last = offset + sum(each for each in reach if each > 0)
                if first >= 0 and last + array.itemsize <= base.nbytes:
                    views[id(array)] = base, array.shape, array.dtype, offset, array.strides
    return views


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])
