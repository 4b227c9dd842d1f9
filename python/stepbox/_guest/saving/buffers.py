"""The large blocks of memory that follow the pickles in a saved session."""

from __future__ import annotations

import pickle
from typing import Any

# A smaller one is copied into the pickle.
_LEAST_SIZE = 1 << 16


class Buffers:
    def __init__(self) -> None:
        self.views: list[memoryview] = []
        self.arrays: dict[int, tuple[Any, ...]] = {}
        """By a buffer's number, the dtype, shape and order of the array that it is loaded into."""
        self.borrowed_size = 0
        """Of those that the session's memory may not count, such as views of a mapped file."""

    @staticmethod
    def is_large(view: Any) -> bool:
        return bool(view.nbytes >= _LEAST_SIZE)

    def add_array(self, view: memoryview, layout: tuple[Any, ...], is_own_memory: bool) -> int:
        self.arrays[number := len(self.views)] = layout
        self.views.append(view)
        self.borrowed_size += 0 if is_own_memory else view.nbytes
        return number

    def is_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        """The pickler's callback, which takes the large ones."""
        if not self.is_large(view := buffer.raw()):
            return True
        self.views.append(view)
        self.borrowed_size += view.nbytes
        return False
