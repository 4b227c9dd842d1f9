"""What pandas columns are made of: extension arrays, their dtypes and their scalars."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from stepbox._values import arrow, zones
from stepbox._values.formats import NONE, Format, Reduced, Uncopyable, named, require

# pandas is typed for its users, not for code that takes its objects apart.
_pandas: Any = pd
_MASKED = {
    "b": _pandas.arrays.BooleanArray,
    "i": _pandas.arrays.IntegerArray,
    "u": _pandas.arrays.IntegerArray,
    "f": _pandas.arrays.FloatingArray,
}
_MASKED_DTYPE = re.compile(r"boolean|U?Int(8|16|32|64)|Float(32|64)")
FREQUENCY = re.compile(r"-?\d{0,6}[A-Za-z]{1,5}(-\w{1,4})?", re.ASCII)
_MOST_EQUAL_HASHES = 1000
_WEIGHT = 1000
COLUMN = (np.ndarray, ExtensionArray)


def column_of(labelled: Any) -> Any:
    """The array behind a Series or an Index.

    It is a new view: columns that share an array until one is written must not arrive as one.
    """
    return (np.asarray(labelled) if isinstance(labelled.dtype, np.dtype) else labelled.array)[:]


def check_column(column: Any, length: int | None = None) -> None:
    require(isinstance(column, COLUMN) and column.ndim == 1, "a column is not a flat array")
    require(length is None or len(column) == length, "a column's length does not match its index")
    if isinstance(column, np.ndarray):
        require(type(column) is np.ndarray and column.dtype.kind != "V", "a column's type is wrong")
        require(column.dtype.kind != "U", "a column's type is wrong")


def check_distinct(labels: Any) -> None:
    """By sorting. pandas would use its hash tables, in which keys are easily made to collide."""
    exact = isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "biufmM"
    items = None if exact else labels.tolist()
    keys = np.asarray(labels) if items is None else np.fromiter(map(hash, items), np.int64)
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        require(items is not None, "its labels are not unique")
        require(len(repeated) <= _MOST_EQUAL_HASHES, "its labels repeat, or their hashes collide")
        texts = [item for item in items or () if type(item) is str]
        require(len(set(texts)) == len(texts), "its labels are not unique")


def weigh_labels(labels: Any) -> int:
    """pandas indexes categories and levels when they are first used, even those of a RangeIndex."""
    return _WEIGHT + 24 * len(labels)


def reduce(value: Any, room: int) -> Reduced:
    if isinstance(value, ExtensionArray):
        return None if len(value) > room else _reduce_array(value)
    if isinstance(value, pd.api.extensions.ExtensionDtype):
        return _reduce_dtype(value)
    if value is pd.NA:
        return named("pandas.NA")
    if value is pd.NaT:
        return named("pandas.NaT")
    if isinstance(value, pd.Timestamp):
        return named("pandas.Timestamp", value.asm8, zones.describe(value.tz))
    if isinstance(value, pd.Timedelta):
        return named("pandas.Timedelta", value.asm8)
    if isinstance(value, pd.Period):
        return named("pandas.Period", value.ordinal, value.freqstr)
    if isinstance(value, pd.Interval):
        return named("pandas.Interval", value.left, value.right, value.closed)
    return NotImplemented  # type: ignore[no-any-return]


def _reduce_array(array: Any) -> Reduced:
    dtype = array.dtype
    if isinstance(dtype, pd.ArrowDtype) or "pyarrow" in getattr(dtype, "storage", ""):
        return arrow.reduce(array)
    if isinstance(dtype, pd.StringDtype):
        return named("pandas.strings", dtype, array.to_numpy(object, na_value=None).tolist())
    if isinstance(dtype, pd.CategoricalDtype):
        return named("pandas.Categorical", dtype, array.codes)
    if isinstance(dtype, pd.DatetimeTZDtype):
        utc = np.asarray(array.tz_convert(None))[:]
        return named("pandas.zoned", utc, zones.describe(dtype.tz))
    if isinstance(dtype, pd.PeriodDtype):
        return named("pandas.periods", dtype, array.asi8)
    if isinstance(dtype, pd.IntervalDtype):
        return named("pandas.intervals", array.left, array.right, array.closed)
    if isinstance(dtype, pd.SparseDtype):
        return named("pandas.sparse", array.to_dense(), dtype.fill_value)
    if type(array) in _MASKED.values():
        numbers = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return named("pandas.masked", numbers[:], array.isna())
    if type(array).__name__ in ("NumpyExtensionArray", "DatetimeArray", "TimedeltaArray"):
        return named("pandas.array", np.asarray(array))
    raise Uncopyable(array, f"Convert the {dtype} column with .astype(), to str or float say")


def _reduce_dtype(dtype: Any) -> Reduced:
    if isinstance(dtype, pd.ArrowDtype):
        return arrow.reduce_dtype(dtype)
    if isinstance(dtype, pd.StringDtype):
        return named("pandas.StringDtype", dtype.storage, dtype.na_value is pd.NA)
    if isinstance(dtype, pd.CategoricalDtype):
        return named("pandas.CategoricalDtype", dtype.categories, bool(dtype.ordered))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return named("pandas.DatetimeTZDtype", dtype.unit, zones.describe(dtype.tz))
    if isinstance(dtype, pd.PeriodDtype):
        return named("pandas.PeriodDtype", dtype.name.removeprefix("period[")[:-1])
    if _MASKED_DTYPE.fullmatch(dtype.name):
        return named("pandas.dtype", dtype.name)
    raise Uncopyable(dtype, "Pass str(...) of it")


def _masked_dtype(name: str) -> Any:
    require(_MASKED_DTYPE.fullmatch(name), "its dtype is unknown")
    return pd.api.types.pandas_dtype(name)


def _string_dtype(storage: str, missing_is_na: bool) -> Any:
    if missing_is_na or storage == "pyarrow_numpy":
        return _pandas.StringDtype(storage)
    return _pandas.StringDtype(storage, na_value=np.nan)


def _categorical_dtype(categories: Any, ordered: bool) -> Any:
    if categories is not None:
        check_distinct(categories)
        require(isinstance(categories, pd.MultiIndex) or not categories.hasnans, "one is missing")
    return _pandas.CategoricalDtype._from_fastpath(categories, ordered)


def _frequency(text: str) -> str:
    require(FREQUENCY.fullmatch(text), "its frequency is unknown")
    return text


def _strings(dtype: Any, items: list[str | None]) -> Any:
    require(set(map(type, items)) <= {str, NONE}, "its items are not strings")
    return pd.array(np.fromiter(items, object, len(items)), dtype)


def check_codes(codes: Any, labels: Any) -> None:
    check_column(codes)
    require(isinstance(codes, np.ndarray) and codes.dtype.kind == "i", "its codes are not integers")
    fits = len(codes) == 0 or -1 <= codes.min() <= codes.max() < len(labels)
    require(fits, "a code is out of range")


def _categorical(dtype: Any, codes: Any) -> Any:
    check_codes(codes, dtype.categories)
    return pd.Categorical.from_codes(codes, dtype=dtype)


def _array(items: Any) -> Any:
    check_column(items)
    return pd.array(items, items.dtype, copy=False)


def _zoned(utc: Any, zone: Any) -> Any:
    require(utc.dtype.kind == "M", "its items are not times")
    return _array(utc).tz_localize("UTC").tz_convert(zones.rebuild(zone))


def _periods(dtype: Any, ordinals: Any) -> Any:
    require(ordinals.dtype == np.int64 and ordinals.ndim == 1, "its items are not ordinals")
    return _pandas.arrays.PeriodArray(ordinals, dtype=dtype)


def _intervals(left: Any, right: Any, closed: str) -> Any:
    require(left.dtype == right.dtype and left.dtype.kind in "iufmM", "its bounds are not numbers")
    return _pandas.arrays.IntervalArray.from_arrays(left, right, closed)


def _sparse(dense: Any, fill: Any) -> Any:
    check_column(dense)
    require(pd.api.types.is_scalar(fill), "its fill value is not a scalar")
    return _pandas.arrays.SparseArray(dense, fill_value=fill, dtype=dense.dtype)


def _masked(numbers: Any, missing: Any) -> Any:
    check_column(numbers)
    check_column(missing, len(numbers))
    require(numbers.dtype.isnative, "its byte order is wrong")
    return _MASKED[numbers.dtype.kind](numbers, missing)


def _timestamp(utc: Any, zone: Any) -> Any:
    naive = pd.Timestamp(utc)
    return naive if zone is None else naive.tz_localize("UTC").tz_convert(zones.rebuild(zone))


_BOUND = (int, float, np.number, pd.Timestamp, pd.Timedelta)
FORMATS = {
    **arrow.FORMATS,
    "pandas.dtype": Format(_masked_dtype, str),
    "pandas.StringDtype": Format(_string_dtype, str, bool),
    "pandas.CategoricalDtype": Format(
        _categorical_dtype,
        (pd.Index, NONE),
        bool,
        weight=lambda labels, _: weigh_labels(() if labels is None else labels),
    ),
    "pandas.DatetimeTZDtype": Format(
        lambda unit, zone: _pandas.DatetimeTZDtype(unit, zones.rebuild(zone)), str, zones.ZONE
    ),
    "pandas.PeriodDtype": Format(lambda text: pd.PeriodDtype(_frequency(text)), str),
    "pandas.array": Format(_array, np.ndarray, weight=_WEIGHT),
    "pandas.strings": Format(_strings, pd.StringDtype, list, weight=_WEIGHT),
    "pandas.Categorical": Format(_categorical, pd.CategoricalDtype, np.ndarray, weight=_WEIGHT),
    "pandas.zoned": Format(_zoned, np.ndarray, zones.ZONE, weight=_WEIGHT),
    "pandas.periods": Format(_periods, pd.PeriodDtype, np.ndarray, weight=_WEIGHT),
    "pandas.intervals": Format(_intervals, pd.Index, pd.Index, str, weight=_WEIGHT),
    "pandas.sparse": Format(
        _sparse, np.ndarray, object, weight=lambda dense, _: _WEIGHT + 4 * len(dense)
    ),
    "pandas.masked": Format(_masked, np.ndarray, np.ndarray, weight=_WEIGHT),
    "pandas.NA": Format(lambda: pd.NA),
    "pandas.NaT": Format(lambda: pd.NaT),
    "pandas.Timestamp": Format(_timestamp, np.datetime64, (*zones.ZONE, NONE)),
    "pandas.Timedelta": Format(pd.Timedelta, np.timedelta64),
    "pandas.Period": Format(
        lambda ordinal, text: pd.Period(ordinal=ordinal, freq=_frequency(text)), int, str
    ),
    "pandas.Interval": Format(pd.Interval, _BOUND, _BOUND, str),
}
