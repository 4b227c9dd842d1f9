"""A library's object goes from the test to the solution as a pickle. None ever goes back.

By reference, the solution could call the library's methods in the test's process, and those can
read frames, format strings and load code.
"""

from __future__ import annotations

from io import BytesIO
from pickle import Pickler, Unpickler
from typing import Any

from stepbox._guest.judging.crossing.classes import SCALARS, is_stand_in
from stepbox._guest.judging.crossing.side import Side


def dump(side: Side, root: object) -> tuple[bytes, list[object]]:
    """The pickle, and the objects that it leaves out, which cross in their own ways."""
    parts: list[object] = []

    class Dumper(Pickler):
        def persistent_id(self, value: object) -> int | None:
            if type(value) in SCALARS or not (is_stand_in(value) or side.is_hidden(value)):
                return None
            parts.append(value)
            return len(parts) - 1

    file = BytesIO()
    Dumper(file).dump(root)
    return file.getvalue(), parts


def load(data: bytes, parts: list[object]) -> Any:
    class Loader(Unpickler):
        def persistent_load(self, number: int) -> object:
            return parts[number]

    return Loader(BytesIO(data)).load()
