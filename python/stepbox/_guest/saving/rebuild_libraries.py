"""What a saved pickle calls for the values of libraries. As in `rebuild`, the names must last."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any

from stepbox._guest.saving import rebuild

Shape = tuple[int, ...]


def _numpy() -> Any:
    return __import__("numpy")


def _protected(array: Any, writable: bool) -> Any:
    """Only at the end, since a view that is still to come may be writable."""
    if not writable:
        rebuild.progress.last_actions.append(lambda: _numpy().ndarray.setflags(array, write=False))
    return array


def received_array(number: int, writable: bool) -> object:
    _numpy()  # For its error. Without it, the loader has made no array.
    return _protected(rebuild.progress.arrays.pop(number), writable)


def array(
    data: Any, kind: type, shape: Shape, dtype: object, strides: Shape, writable: bool
) -> object:
    numpy = _numpy()
    made = numpy.ndarray.__new__(kind, shape, dtype, strides=strides)
    if data:
        rebuild.items_of(made).view("u1")[:] = numpy.frombuffer(data, "u1")
    return _protected(made, writable)


def fill_array(target: Any, attributes: dict[str, Any]) -> None:
    is_mapped = getattr(target, "_mmap", None) is not None
    if not is_mapped:  # Or else they name the file, and have come from its owner.
        vars(target).update(attributes)


def fill_objects(target: Any, contents: tuple[list[object], dict[str, Any]]) -> None:
    items, attributes = contents
    rebuild.items_of(target)[:] = _numpy().fromiter(items, object, len(items))
    if attributes:
        vars(target).update(attributes)


def view(
    owner: Any, offset: int, kind: type, shape: Shape, dtype: object, strides: Shape, writable: bool
) -> object:
    numpy = _numpy()
    # Through frombuffer, which keeps a bytearray from being resized under the view.
    is_array = isinstance(owner, numpy.ndarray)
    memory = rebuild.items_of(owner) if is_array else numpy.frombuffer(owner, "u1")
    made = numpy.ndarray.__new__(kind, shape, dtype, memory, offset, strides)
    if isinstance(made, numpy.memmap):
        made.__array_finalize__(owner)
    if not writable:
        numpy.ndarray.setflags(made, write=False)
    return made


def mapped_array(
    kind: type, file: str, mode: str, offset: int, shape: Shape, dtype: object, order: str
) -> object:
    """Neither empties the file nor extends it."""
    numpy, path = _numpy(), rebuild.workspace_path(file)
    if os.path.getsize(path) < offset + numpy.dtype(dtype).itemsize * int(numpy.prod(shape)):
        raise ValueError(f"its file {file} has become too short")
    made = numpy.memmap.__new__(kind, path, dtype, mode.replace("w", "r"), offset, shape, order)
    made.mode = mode
    return made


def _references(group: int) -> Any:
    """By this list of weak references, pandas knows to copy data before it writes to it."""
    internals = __import__("pandas._libs.internals", fromlist=["BlockValuesRefs"])
    return rebuild.progress.groups.setdefault(group, internals.BlockValuesRefs())


def sharing_manager(manager: Any, groups: list[int]) -> object:
    for block, group in zip(manager.blocks, groups, strict=True):
        block.refs = _references(group)
        block.refs.add_reference(block)
    return manager


def sharing_index(index: Any, group: int) -> object:
    index._references = _references(group)
    index._references.add_index_reference(index)
    return index


def link_blocks_of_first_release() -> None:
    """Its files have one array for all the blocks that held it, and nothing of their references."""
    kind: Any = getattr(sys.modules.get("pandas._libs.internals"), "Block", None)
    for block in gc.get_objects() if hasattr(kind, "refs") else ():
        if issubclass(type(block), kind) and not block.refs.has_reference():
            block.refs = _references(id(block.values))
            block.refs.add_reference(block)


FILLERS = (fill_array, fill_objects)
