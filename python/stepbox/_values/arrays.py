"""numpy's arrays, scalars and dtypes. Arrays of numbers use the tags of RFC 8746."""

import math
import re
from functools import lru_cache, partial
from typing import Any

import numpy as np

from stepbox._values.formats import NONE, Format, Reduced, Uncopyable, all_are, named, require

_ROW_MAJOR = 40
_COLUMN_MAJOR = 1040
_DTYPE_FOR_TAG = {
    **dict(enumerate(("|u1", ">u2", ">u4", ">u8", "|u1", "<u2", "<u4", "<u8"), 64)),
    **dict(enumerate(("|i1", ">i2", ">i4", ">i8"), 72)),
    **dict(enumerate(("<i2", "<i4", "<i8", ">f2", ">f4", ">f8"), 77)),
    **dict(enumerate(("<f2", "<f4", "<f8"), 84)),
}
_TAG_FOR_DTYPE = {text: tag for tag, text in reversed(_DTYPE_FOR_TAG.items())}
_DTYPE_TEXT = re.compile(
    r"\|O|[<>|]([biufcSUV]\d{1,9}|[mM]8(\[([1-9]\d{0,5})?[A-Za-z]{1,2}\])?)", re.ASCII
)
_MOST_DIMENSIONS = 64
_ARRAY_WEIGHT = 400


def reduce(value: Any, room: int) -> Reduced:
    if isinstance(value, np.dtype):
        return _reduce_dtype(value)
    if isinstance(value, np.generic):
        return _reduce_scalar(value)
    if not isinstance(value, np.ndarray):
        return NotImplemented  # type: ignore[no-any-return]
    if value.nbytes > room:
        return None
    kind = type(value)
    if kind in (np.ndarray, np.memmap):
        return _reduce_array(np.asarray(value))
    if kind in (np.matrix, np.recarray):
        return named(f"numpy.{kind.__name__}", np.asarray(value))
    if isinstance(value, np.ma.MaskedArray):
        if value is np.ma.masked:
            return named("numpy.masked")
        mask, fill = np.ma.getmaskarray(value), value.fill_value
        return named("numpy.MaskedArray", np.asarray(value.data), mask, np.asarray(fill))
    raise Uncopyable(value, "Pass numpy.asarray(...) of it")


def _raw(array: Any) -> memoryview | bytearray:
    """The bytes of an array in row-major order, with no copy if they already are."""
    if array.nbytes == 0:
        return bytearray()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _reduce_array(array: Any) -> Reduced:
    dtype, shape = array.dtype, list(array.shape)
    if dtype.kind == "O":
        return named("numpy.objects", shape, array.ravel().tolist())
    if dtype.kind == "T" and not hasattr(dtype, "na_object"):
        return named("numpy.strings", shape, array.ravel().tolist())
    if dtype.hasobject and dtype.names and not any(dtype[name].shape for name in dtype.names):
        return named("numpy.fields", shape, {name: array[name] for name in dtype.names})
    if dtype.hasobject:
        raise Uncopyable(array, f"Its dtype, {dtype}, has objects. Pass a DataFrame or a list")
    tag = _TAG_FOR_DTYPE.get(dtype.str) if dtype.kind in "iuf" else None
    if tag is None or array.ndim == 0 or array.size == 0:
        return named("numpy.array", dtype, shape, _raw(array))
    if array.ndim == 1:
        return tag, _raw(array)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return _COLUMN_MAJOR, [shape, array.ravel("F")]
    return _ROW_MAJOR, [shape, array.ravel()]


def _reduce_scalar(value: Any) -> Reduced:
    if isinstance(value, np.str_):
        return named("numpy.str", str.__str__(value))
    if isinstance(value, np.bytes_):
        return named("numpy.bytes", bytes(memoryview(value)))
    if value.dtype.hasobject:
        raise Uncopyable(value, "Pass its .tolist()")
    return named("numpy.scalar", value.dtype, value.tobytes())


def _reduce_dtype(dtype: Any) -> Reduced:
    if dtype.names is not None:
        dtypes, offsets = ([dtype.fields[name][part] for name in dtype.names] for part in (0, 1))
        titles = [(*dtype.fields[name], None)[2] for name in dtype.names]
        return named("numpy.struct", list(dtype.names), dtypes, offsets, dtype.itemsize, titles)
    if dtype.subdtype is not None:
        return named("numpy.subarray", dtype.base, list(dtype.shape))
    if not _DTYPE_TEXT.fullmatch(dtype.str) or np.dtype(dtype.str) != dtype:
        raise Uncopyable(dtype, "Convert the array to one of numpy's own dtypes with .astype()")
    return named("numpy.dtype", dtype.str)


@lru_cache(256)
def _dtype(text: str) -> Any:
    require(_DTYPE_TEXT.fullmatch(text), "its dtype is unknown")
    return np.dtype(text)


def _struct(
    names: list[str], dtypes: list[Any], offsets: list[int], itemsize: int, titles: list[Any]
) -> Any:
    require(set(map(type, titles)) <= {str, NONE}, "its titles are not strings")
    require(all_are(str, names) and all_are(int, offsets), "its fields are malformed")
    require(all(isinstance(dtype, np.dtype) for dtype in dtypes), "its fields are malformed")
    require(len(names) == len(dtypes) == len(offsets), "its fields are malformed")
    require(sum(max(dtype.itemsize, 1) for dtype in dtypes) <= itemsize, "its fields overlap")
    layout: Any = {"names": names, "formats": dtypes, "offsets": offsets, "itemsize": itemsize}
    return np.dtype(layout if all_are(NONE, titles) else layout | {"titles": titles})


def _subarray(base: Any, shape: list[int]) -> Any:
    require(_count(shape) * base.itemsize > 0, "it is empty")
    return np.dtype((base, tuple(shape)))


def _count(shape: list[int]) -> int:
    fits = type(shape) is list and len(shape) <= _MOST_DIMENSIONS and all_are(int, shape)
    require(fits and all(0 <= length < 2**63 for length in shape), "its shape is malformed")
    return math.prod(shape)


def _weigh_shape(shape: list[int], itemsize: int) -> int:
    """A shape such as (10**12, 0) takes no bytes, and yet has that many rows to walk."""
    if _count(shape) * itemsize > 0:
        return _ARRAY_WEIGHT
    return _ARRAY_WEIGHT + 8 * math.prod(length or 1 for length in shape)


def _check_items(array: Any) -> None:
    """numpy trusts its bytes to be characters and truth values."""
    dtype = array.dtype
    if dtype.names is not None:
        for name in dtype.names:
            _check_items(array[name])
    elif dtype.kind == "U" and array.nbytes:
        points = np.frombuffer(_raw(array), dtype.str[0] + "u4")
        require(points.max() <= 0x10FFFF, "it has a character beyond Unicode")
    elif dtype.kind == "b":
        np.minimum(array.view(np.uint8), 1, out=array.view(np.uint8))


def _array(dtype: Any, shape: list[int], data: bytearray) -> Any:
    require(not dtype.hasobject and dtype.subdtype is None, "its dtype cannot be made from bytes")
    require(_count(shape) * dtype.itemsize == len(data), "its shape does not match its data")
    if not data:
        return np.ndarray(shape, dtype)
    array = np.frombuffer(data, dtype)
    _check_items(array)
    return array.reshape(shape)


def _typed(dtype: Any, data: bytearray) -> Any:
    require(len(data) % dtype.itemsize == 0, "its length does not match its dtype")
    return np.frombuffer(data, dtype)


def _shaped(order: Any, content: list[Any]) -> Any:
    require(len(content) == 2 and type(content[1]) is np.ndarray, "it has no typed array")
    shape, flat = content
    require(0 < _count(shape) == flat.size, "its shape does not match its data")
    return flat.reshape(shape, order=order)


def _objects(shape: list[int], items: list[Any]) -> Any:
    require(_count(shape) == len(items), "its shape does not match its data")
    return np.fromiter(items, object, len(items)).reshape(shape)


def _fields(shape: list[int], columns: dict[str, Any]) -> Any:
    require(columns and all_are(str, columns) and all_are(int, shape), "its fields are malformed")
    require(all_are(np.ndarray, columns.values()), "its fields are malformed")
    require(all(list(each.shape) == shape for each in columns.values()), "its shapes differ")
    array = np.empty(shape, [(name, each.dtype) for name, each in columns.items()])
    for name, each in columns.items():
        array[name] = each
    return array


def _strings(shape: list[int], items: list[str]) -> Any:
    require(all_are(str, items), "its items are not strings")
    return _objects(shape, items).astype("T")


def _scalar(dtype: Any, data: bytes) -> Any:
    if dtype.kind in "iufcmM" and len(data) == dtype.itemsize:
        return np.frombuffer(data, dtype)[0]
    return _array(dtype, [1], bytearray(data))[0]


def _masked(data: Any, mask: Any, fill: Any) -> Any:
    require(data.shape == mask.shape and fill.ndim == 0, "its mask does not match its data")
    require(mask.dtype == np.ma.make_mask_descr(data.dtype), "its mask is not of truth values")
    require(fill.dtype.kind == data.dtype.kind or data.dtype.kind in "iuO", "its fill is wrong")
    return np.ma.MaskedArray(data, mask, fill_value=fill)


FORMATS: dict[str | int, Format] = {
    **{
        tag: Format(partial(_typed, np.dtype(text)), bytearray)
        for tag, text in _DTYPE_FOR_TAG.items()
    },
    _ROW_MAJOR: Format(partial(_shaped, "C"), list),
    _COLUMN_MAJOR: Format(partial(_shaped, "F"), list),
    "numpy.dtype": Format(_dtype, str),
    "numpy.struct": Format(_struct, list, list, list, int, list, weight=_ARRAY_WEIGHT),
    "numpy.subarray": Format(_subarray, np.dtype, list),
    "numpy.array": Format(
        _array,
        np.dtype,
        list,
        bytearray,
        weight=lambda _, shape, data: _weigh_shape(shape, len(data)),
    ),
    "numpy.objects": Format(_objects, list, list, weight=lambda shape, _: _weigh_shape(shape, 8)),
    "numpy.fields": Format(_fields, list, dict, weight=_ARRAY_WEIGHT),
    "numpy.strings": Format(_strings, list, list, weight=lambda shape, _: _weigh_shape(shape, 8)),
    "numpy.matrix": Format(lambda array: array.view(np.matrix), np.ndarray),
    "numpy.recarray": Format(lambda array: array.view(np.recarray), np.ndarray),
    "numpy.MaskedArray": Format(_masked, np.ndarray, np.ndarray, np.ndarray, weight=1000),
    "numpy.masked": Format(lambda: np.ma.masked),
    "numpy.scalar": Format(_scalar, np.dtype, bytes),
    "numpy.str": Format(np.str_, str),
    "numpy.bytes": Format(np.bytes_, bytes),
}
