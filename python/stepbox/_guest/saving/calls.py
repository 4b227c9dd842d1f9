"""Stand-ins that pickle as the result of a call."""

from __future__ import annotations

import copyreg
from collections.abc import Callable
from typing import Any

from stepbox._guest.saving import rebuild

# What __reduce__ returns, or NotImplemented for pickle's own way.
Reducer = Callable[[Any], Any]
# Told how a value that is being saved will differ once it is loaded.
Remark = Callable[[str], None]


class Reduced:
    """Pickles as an object whose __reduce__ gives `reduced`."""

    def __init__(self, reduced: Any) -> None:
        make, arguments, *rest = reduced
        # pickle would refuse these two from an object of another class.
        if make is copyreg.__newobj__:  # type: ignore[attr-defined]
            make, arguments = rebuild.new_instance, (arguments[0], arguments[1:], {})
        elif make is copyreg.__newobj_ex__:  # type: ignore[attr-defined]
            make = rebuild.new_instance
        self._reduced: tuple[Any, ...] = (make, arguments, *rest)

    def __reduce__(self) -> Any:
        return self._reduced


class Call(Reduced):
    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._reduced = function, arguments


class Later(Reduced):
    """Pickles as the list that `make` gives when the pickler gets here."""

    def __init__(self, make: Callable[[], list[Any]]) -> None:
        self._make = make

    def __reduce__(self) -> Any:
        return list, (self._make(),)


_MOST_ITEMS = 100
_ATOMS = frozenset({int, float, complex, str, bytes, bool, type(None)})


def is_constant(value: object, depth: int = 3) -> bool:
    """Whether a short look shows that it cannot change, and so not lead back to its holder."""
    if type(value) is tuple or type(value) is frozenset:
        is_short = depth > 0 and len(value) <= _MOST_ITEMS
        return is_short and all(is_constant(each, depth - 1) for each in value)
    return type(value) in _ATOMS
