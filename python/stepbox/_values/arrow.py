"""pandas columns that pyarrow stores. The host reads no Arrow file or stream for the worker."""

from typing import Any

import numpy as np
import pandas as pd

from stepbox._values.formats import NONE, Format, Reduced, Uncopyable, all_are, named, require


def _pyarrow() -> Any:
    """Imported late, since pandas works without it."""
    return __import__("pyarrow")


def _missing(array: Any) -> Any:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def reduce(column: Any) -> Reduced:
    pa = _pyarrow()
    chunks = column.__arrow_array__()
    array = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    kind = array.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        array = array.cast(pa.large_string())
        _, offsets, text = array.buffers()
        ends = np.zeros(1, np.int64)
        if len(array):
            ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        text = memoryview(text or b"")[ends[0] : ends[-1]]
        ends = ends - ends[0] if ends[0] else ends
        return named("pandas.utf8", column.dtype, ends, text, _missing(array))
    if pa.types.is_temporal(kind):
        array = array.view(pa.int64() if kind.bit_width == 64 else pa.int32())
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        filled = array.fill_null(0) if array.null_count else array
        return named("pandas.arrow", column.dtype, filled.to_numpy(), _missing(array))
    return named("pandas.arrow", column.dtype, array.to_pylist(), None)


def reduce_dtype(dtype: Any) -> Reduced:
    pa = _pyarrow()
    kind = dtype.pyarrow_dtype
    if pa.types.is_timestamp(kind):
        return named("pandas.ArrowDtype", "timestamp", [kind.unit, kind.tz])
    if pa.types.is_decimal128(kind):
        return named("pandas.ArrowDtype", "decimal128", [kind.precision, kind.scale])
    try:
        pa.type_for_alias(str(kind))
    except ValueError:
        raise Uncopyable(dtype, f"Convert the {kind} column with .astype(object)") from None
    return named("pandas.ArrowDtype", str(kind), [])


def _dtype(name: str, arguments: list[Any]) -> Any:
    pa = _pyarrow()
    if name == "timestamp":
        require(all(type(each) in (str, NONE) for each in arguments), "its unit is malformed")
        if arguments[1] is not None and not arguments[1].startswith(("+", "-")):
            from stepbox._values.times import zone_for_key

            zone_for_key(arguments[1])
        return pd.ArrowDtype(pa.timestamp(*arguments))
    if name == "decimal128":
        fits = all_are(int, arguments) and all(abs(each) <= 38 for each in arguments)
        require(fits, "its precision is malformed")
        return pd.ArrowDtype(pa.decimal128(*arguments))
    return pd.ArrowDtype(pa.type_for_alias(name))


def _check_mask(missing: Any, length: int) -> None:
    fits = missing is None or (missing.dtype == bool and missing.shape == (length,))
    require(fits, "its mask does not match its data")


def _utf8(dtype: Any, ends: Any, text: bytearray, missing: Any) -> Any:
    pa = _pyarrow()
    require(ends.dtype == np.int64 and ends.ndim == 1 and len(ends), "its offsets are malformed")
    _check_mask(missing, len(ends) - 1)
    present = None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))
    buffers = [present, pa.py_buffer(ends), pa.py_buffer(text)]
    array = pa.Array.from_buffers(pa.large_string(), len(ends) - 1, buffers)
    if text.isascii():  # Arrow's own check takes longer than all the copying.
        fits = ends[0] == 0 and ends[-1] == len(text) and (ends[1:] >= ends[:-1]).all()
        require(fits, "its offsets do not match its text")
    else:
        array.validate(full=True)
    if isinstance(dtype, pd.ArrowDtype):
        require(dtype.pyarrow_dtype in (pa.string(), pa.large_string()), "its dtype is not text")
        return pd.arrays.ArrowExtensionArray(array.cast(dtype.pyarrow_dtype))
    return dtype.__from_arrow__(pa.chunked_array([array]))


def _column(dtype: Any, items: Any, missing: Any) -> Any:
    pa = _pyarrow()
    _check_mask(missing, len(items))
    if isinstance(items, list):
        plain = {"NoneType", "bool", "bytes", "str", "Decimal"}
        require({kind.__name__ for kind in set(map(type, items))} <= plain, "its items are wrong")
        array = pa.array(items, dtype.pyarrow_dtype)
    else:
        require(items.dtype.kind in "iuf" and items.ndim == 1, "its items are not numbers")
        array = pa.array(items, mask=missing).view(dtype.pyarrow_dtype)
    array.validate(full=True)
    return pd.arrays.ArrowExtensionArray(array)


_MASK = (np.ndarray, NONE)
FORMATS = {
    "pandas.ArrowDtype": Format(_dtype, str, list),
    "pandas.utf8": Format(
        _utf8, (pd.StringDtype, pd.ArrowDtype), np.ndarray, bytearray, _MASK, weight=2000
    ),
    "pandas.arrow": Format(
        _column,
        pd.ArrowDtype,
        (np.ndarray, list),
        _MASK,
        weight=lambda _, items, __: 2000 + 8 * len(items) * isinstance(items, list),
    ),
}
