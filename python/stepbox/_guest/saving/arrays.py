"""Pickles numpy's arrays and memoryviews, so that those which share memory share it again."""

from __future__ import annotations

import copyreg
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from stepbox import _worker
from stepbox._guest.saving import rebuild, rebuild_libraries
from stepbox._guest.saving.buffers import Buffers
from stepbox._guest.saving.calls import Remark
from stepbox._guest.saving.files import portable_path

_DETACHED = "no longer share memory with the values that they shared it with"
_UNMAPPED = "are now copies in memory, and no longer mapped to their files"
_PICKLING_METHODS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
_MOST_DESCRIPTORS = 4096


def _is_flat_buffer(value: object) -> bool:
    arrays = getattr(sys.modules.get("array"), "array", None)
    return type(value) in (bytes, bytearray, arrays)


def _has_simple_numbers(array: Any) -> bool:
    return bool(array.size and array.dtype.kind in "biufc" and array.dtype.isnative)


class Arrays:
    """An array is saved as its owner, which is the whole block of memory, and its place in that."""

    def __init__(self, buffers: Buffers, remark: Remark) -> None:
        self._buffers, self._remark = buffers, remark
        self._numpy: Any = sys.modules.get("numpy")
        self._ndarray: Any = getattr(self._numpy, "ndarray", ())
        self._is_plain_by_type: dict[type, bool] = {self._ndarray: True}
        # By the id of the last array in a chain, the owner that its latest user was saved with.
        self._owners: dict[int, object] = {}

    def covers(self, kind: type) -> bool:
        return issubclass(kind, self._ndarray)

    def check_variable(self, value: object) -> None:
        """An array can also be a window on an object of which nothing is known here."""
        if self._is_array(value) and self._bare(value).flags.writeable:
            *_, source = self._chain(value)
            is_known = self._is_array(source) or _is_flat_buffer(source)
            # The array, the variable here and the argument are three.
            if not is_known and not self._is_mapped(value) and sys.getrefcount(source) > 3:
                self._remark(_DETACHED)

    def reduce(self, array: Any) -> Any:
        if self._is_ordinary(array):  # The same as below, but quick enough for a million.
            return self._reduce_ordinary(array)
        bare, owner = self._bare(array), self._owner(array)
        is_exact = self._is_plain(array)
        if bare.size:
            self._note_user(array, owner if is_exact else None)
        if not is_exact:
            return NotImplemented
        state = None if type(array) is self._ndarray else dict(getattr(array, "__dict__", {}))
        if state is not None and isinstance(array, self._numpy.memmap):
            state["_mmap"] = None
        dtype, writable = self._name_of(bare.dtype), bare.flags.writeable
        if owner is not array:
            layout = type(array), bare.shape, dtype, bare.strides, writable
            make: Any = rebuild_libraries.view, (owner, self._offset(bare, owner), *layout)
        elif self._is_mapped(array) and (file := self._mapped_file(array)) is not None:
            order, mode = "C" if bare.flags.c_contiguous else "F", array.mode
            place = file, mode, array.offset, bare.shape, dtype, order
            return rebuild_libraries.mapped_array, (type(array), *place)
        else:
            if self._is_mapped(array):
                self._remark(_UNMAPPED)
            if bare.dtype.hasobject:
                return self._reduce_objects(array, state)
            make = self._reduce_numbers(array, dtype)
        return (*make, state, None, None, rebuild_libraries.fill_array) if state else make

    def _is_ordinary(self, array: Any) -> bool:
        """It is a small block of numbers that it owns, or a view of an array that is one block."""
        if type(array) is not self._ndarray or not _has_simple_numbers(array):
            return False
        base = array.base
        if base is None:
            return bool(array.flags.c_contiguous) and not self._buffers.is_large(array)
        is_block = type(base) is self._ndarray and base.base is None and base.flags.forc
        return bool(is_block and _has_simple_numbers(base))

    def _reduce_ordinary(self, array: Any) -> Any:
        owner = array if array.base is None else array.base
        if self._owners.setdefault(id(owner), owner) is not owner and owner.flags.writeable:
            self._remark(_DETACHED)
        dtype, writable = self._name_of(array.dtype), array.flags.writeable
        layout = self._ndarray, array.shape, dtype, array.strides, writable
        if owner is array:
            return rebuild_libraries.array, (array.tobytes(), *layout)
        offset = _worker.address_of(array) - _worker.address_of(owner)
        return rebuild_libraries.view, (owner, offset, *layout)

    def reduce_record(self, record: Any) -> Any:
        """An item of a structured array is a view of it."""
        if self._is_array(record.base) and record.flags.writeable:
            self._note_user(record.base, None)
        return NotImplemented

    def _note_user(self, array: Any, owner: Any) -> None:
        """Those that use one array's memory share it again only if they have the same owner."""
        root = [*filter(self._is_array, self._chain(array))][-1]
        if self._bare(root).flags.writeable:
            if id(root) in self._owners and (owner is None or self._owners[id(root)] is not owner):
                self._remark(_DETACHED)
            self._owners[id(root)] = owner

    def _is_array(self, value: object) -> bool:
        return self.covers(type(value))

    def reduce_memoryview(self, view: memoryview) -> Any:
        owner = self._owner(view) if view.nbytes and self._is_sliced(view) else view
        if owner is view:
            if not view.readonly or type(view.obj) is not bytes:
                self._remark(_DETACHED)
            owner = bytearray(view)
            return rebuild.memory_view, (owner, 0, view.format, view.shape, 1, view.readonly)
        assert view.strides is not None
        step = view.strides[0] // view.itemsize if view.ndim == 1 else 1
        place = self._offset(view, owner), view.format, view.shape, step
        return rebuild.memory_view, (owner, *place, view.readonly)

    @staticmethod
    def _is_sliced(view: Any) -> bool:
        return bool(view.c_contiguous or (view.ndim == 1 and view.strides[0] % view.itemsize == 0))

    def _bare(self, array: Any) -> Any:
        """The same memory, without whatever a subclass makes of an array's methods."""
        return array if type(array) is self._ndarray else self._ndarray.view(array, self._ndarray)

    def _is_plain(self, array: Any) -> bool:
        """Whether its memory, its layout and its __dict__ are all there is to it."""
        kind, dtype = type(array), self._ndarray.dtype.__get__(array)
        if kind not in self._is_plain_by_type:
            masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", self._ndarray)
            base = masked if issubclass(kind, masked) else self._ndarray
            self._is_plain_by_type[kind] = not copyreg._slotnames(kind) and all(  # type: ignore[attr-defined]
                getattr(kind, name, None) is getattr(base, name, None) for name in _PICKLING_METHODS
            )
        has_plain_items = dtype.kind in "biufcmMSUV" and not dtype.hasobject and dtype.itemsize > 0
        return self._is_plain_by_type[kind] and (has_plain_items or dtype.kind == "O")

    def _chain(self, value: Any) -> Iterator[Any]:
        """`value`, and in turn each object that the one before has its memory from."""
        while value is not None:
            yield value
            if self._is_array(value):
                value = self._ndarray.base.__get__(value)
            elif type(value) is memoryview:
                value = value.obj
            else:
                value = value.base if self._is_strided_stand_in(value) else None

    def _is_strided_stand_in(self, value: object) -> bool:
        tricks = getattr(getattr(self._numpy, "lib", None), "stride_tricks", None)
        members = getattr(getattr(tricks, "as_strided", None), "__globals__", {})
        return type(value) is members.get("DummyArray")

    def _owner(self, value: Any) -> Any:
        """The last in the chain that is one block and has all of `value`. Or else `value`."""
        _, *sources = self._chain(value)
        if not sources:
            return value
        first, end = self._extent(value)
        for source in reversed(sources):
            if _is_flat_buffer(source) or (self._is_array(source) and self._is_dense(source)):
                start, limit = self._extent(source)
                is_usable = _is_flat_buffer(source) or self._is_plain(source)
                if start <= first < end <= limit and is_usable:
                    return source
        return value

    def _is_dense(self, array: Any) -> bool:
        bare = self._bare(array)
        if bare.flags.forc:
            return True
        axes = sorted(range(bare.ndim), key=lambda axis: -bare.strides[axis])
        return bool(bare.transpose(axes).flags.c_contiguous)

    def _address(self, value: Any) -> int:
        if self._is_array(value):
            return int(self._bare(value).__array_interface__["data"][0])
        return _worker.address_of(value)

    def _offset(self, value: Any, owner: Any) -> int:
        return self._address(value) - self._address(owner)

    def _extent(self, value: Any) -> tuple[int, int]:
        """The address of its lowest byte, and that after its highest."""
        view: Any = self._bare(value) if self._is_array(value) else memoryview(value)
        address = self._address(value)
        if not view.nbytes:
            return address, address
        reach = [(count - 1) * step for count, step in zip(view.shape, view.strides, strict=True)]
        below, above = sum(min(each, 0) for each in reach), sum(max(each, 0) for each in reach)
        return address + below, address + above + view.itemsize

    def _name_of(self, dtype: Any) -> Any:
        """A pickled dtype would load as a copy, and no longer be numpy's own."""
        if dtype.kind == "V" or dtype.metadata is not None:
            return dtype
        return sys.intern(dtype.str) if self._numpy.dtype(dtype.str).type is dtype.type else dtype

    def _layout(self, array: Any) -> tuple[Any, tuple[int, ...]]:
        """The array's items in the order of its memory, and the strides to go with them."""
        bare = self._bare(array)
        dense = bare if self._is_dense(bare) else bare.copy()
        return dense.ravel("K"), dense.strides

    def _reduce_numbers(self, array: Any, dtype: Any) -> Any:
        bare, (items, strides) = self._bare(array), self._layout(array)
        data = memoryview(items.view("u1"))
        writable, owns = bare.flags.writeable, self._ndarray.base.__get__(array) is None
        is_simple = type(array) is self._ndarray and type(dtype) is str and bare.flags.forc
        if is_simple and self._buffers.is_large(data):
            layout = dtype, bare.shape, "C" if bare.flags.c_contiguous else "F"
            number = self._buffers.add_array(data, layout, owns)
            return rebuild_libraries.received_array, (number, writable)
        contents = pickle.PickleBuffer(data) if self._buffers.is_large(data) else bytes(data)
        layout_of_copy = type(array), bare.shape, dtype, strides, writable
        return rebuild_libraries.array, (contents, *layout_of_copy)

    def _reduce_objects(self, array: Any, state: dict[str, Any] | None) -> Any:
        """The items come after the array is made, since they may lead back to it."""
        bare, (items, strides) = self._bare(array), self._layout(array)
        layout = type(array), bare.shape, "O", strides, bare.flags.writeable
        contents = items.tolist(), state or {}
        fill = rebuild_libraries.fill_objects
        return rebuild_libraries.array, (None, *layout), contents, None, None, fill

    def _is_mapped(self, array: Any) -> bool:
        *_, source = self._chain(array)
        return type(source) is getattr(sys.modules.get("mmap"), "mmap", None)

    def _mapped_file(self, array: Any) -> str | None:
        """The file that a memmap writes to, if it is still at its path."""
        if not isinstance(array, self._numpy.memmap) or array.base is not array._mmap:
            return None
        if array.filename is None or array.mode == "c":  # Whose changes are not in the file.
            return None
        with suppress(OSError, ValueError):
            status = os.stat(array.filename)
            if status.st_size == array._mmap.size() and _is_open(status):
                return portable_path(os.fspath(array.filename))
        return None


def _is_open(file: os.stat_result) -> bool:
    """An mmap keeps a descriptor of its file, but does not say which."""
    for descriptor in range(_MOST_DESCRIPTORS):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), file):
                return True
    return False
