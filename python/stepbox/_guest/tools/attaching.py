"""What a caller asks of a live named session that it has attached."""

from __future__ import annotations

import sys

from stepbox._guest.tools.registry import converter
from stepbox._guest.values.handles import NO_OBJECT, Handle


def change_host(class_names: list[tuple[str, str]]) -> None:
    converter.change_host(class_names)


def missing(names: list[str]) -> list[str]:
    """Those that are no variable, or only a handle to an object of an earlier host."""
    variables = vars(sys.modules["__main__"])

    def is_missing(name: str) -> bool:
        value = variables.get(name)
        return name not in variables or (isinstance(value, Handle) and value._number_ == NO_OBJECT)

    return [name for name in names if is_missing(name)]
