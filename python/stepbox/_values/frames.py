"""pandas' DataFrames, Series and indexes."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from stepbox._values import columns
from stepbox._values.columns import COLUMN, check_column, column_of
from stepbox._values.formats import NONE, Format, Reduced, named, require

_AXIS = (pd.Index, tuple)
_WEIGHT = 3000
_COLUMN_WEIGHT = 2000
_FEW_COLUMNS = 50  # With more, pandas is slow until they are copied into blocks.
_FIXED_FREQUENCY = re.compile(r"-?\d*(D|h|min|s|ms|us|ns|H|T|S|L|U|N)")


def reduce(value: Any, room: int) -> Reduced:
    if isinstance(value, pd.DataFrame):
        return _reduce_frame(value, room)
    if isinstance(value, pd.Series):
        return named("pandas.Series", _axis(value.index), column_of(value), value.name, value.attrs)
    if isinstance(value, pd.MultiIndex):
        codes = [np.asarray(level_codes) for level_codes in value.codes]
        return named("pandas.MultiIndex", list(value.levels), codes, list(value.names))
    if isinstance(value, pd.RangeIndex):
        return named("pandas.RangeIndex", *_axis(value))
    if isinstance(value, pd.Index):
        timed = isinstance(value, pd.DatetimeIndex | pd.TimedeltaIndex)
        frequency = getattr(value, "freqstr", None) if timed else None
        return named("pandas.Index", column_of(value), value.name, frequency)
    return columns.reduce(value, room)


def _axis(index: Any) -> Any:
    """A RangeIndex on its own weighs what it would expand to. On an axis, the data pays for it."""
    if isinstance(index, pd.RangeIndex):
        return range(index.start, index.stop, index.step), index.name
    return index


def _from_axis(axis: Any) -> Any:
    if isinstance(axis, pd.Index):
        return axis
    require(len(axis) == 2 and type(axis[0]) is range, "an axis is malformed")
    return pd.RangeIndex.from_range(*axis)


def _reduce_frame(frame: Any, room: int) -> Reduced:
    if frame.size > room:
        return None
    first, *others = frame.dtypes.tolist() or [None]
    data: Any
    if (
        len(others) >= _FEW_COLUMNS
        and isinstance(first, np.dtype)
        and first.kind in "biufc"
        and all(dtype == first for dtype in others)
    ):
        if frame.size * first.itemsize > room:
            return None
        data = frame.to_numpy()
    else:
        data = [column_of(series) for _, series in frame.items()]
    return named("pandas.DataFrame", _axis(frame.index), _axis(frame.columns), data, frame.attrs)


def _labelled(column: Any) -> Any:
    """With its dtype given, or pandas would look at objects and choose another."""
    return pd.Series(column, dtype=column.dtype, copy=False)


def _frame(index: Any, labels: Any, data: Any, attrs: dict[Any, Any]) -> Any:
    index, labels = _from_axis(index), _from_axis(labels)
    if isinstance(data, list):
        require(len(data) == len(labels), "its columns do not match their labels")
        for column in data:
            check_column(column, len(index))
        frame = pd.DataFrame(
            dict(enumerate(map(_labelled, data))),
            index=pd.RangeIndex(len(index)),
            copy=len(data) > _FEW_COLUMNS,
        )
    else:
        require(data.shape == (len(index), len(labels)), "its shape does not match its labels")
        require(type(data) is np.ndarray and data.dtype.kind in "biufc", "its block is not numbers")
        frame = pd.DataFrame(data, copy=False)
    frame.index, frame.columns, frame.attrs = index, labels, attrs
    return frame


def _weigh_frame(index: Any, labels: Any, data: Any, attrs: object) -> int:
    index, labels = _from_axis(index), _from_axis(labels)
    if len(index) == 0 or len(labels) == 0:  # Nothing else then pays for a long RangeIndex.
        return _WEIGHT + 8 * len(index) + _COLUMN_WEIGHT * len(labels)
    return _WEIGHT + (_COLUMN_WEIGHT if isinstance(data, list) else 8) * len(labels)


def _series(index: Any, column: Any, name: Any, attrs: dict[Any, Any]) -> Any:
    index = _from_axis(index)
    check_column(column, len(index))
    series = _labelled(column)
    series.index, series.name, series.attrs = index, name, attrs
    return series


def _index(column: Any, name: Any, frequency: str | None) -> Any:
    check_column(column)
    index: Any = pd.Index(column, dtype=column.dtype, name=name, copy=False, tupleize_cols=False)
    if frequency is not None and columns.FREQUENCY.fullmatch(frequency):
        with suppress(ValueError):  # Its name does not give a frequency's holidays or hours.
            index.freq = frequency
    return index


def _weigh_index(column: Any, name: object, frequency: str | None) -> int:
    """pandas checks a calendar frequency in Python, one label at a time."""
    quick = frequency is None or _FIXED_FREQUENCY.fullmatch(frequency)
    return _WEIGHT + (0 if quick else 1000 * len(column))


def _multi_index(levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    require(len(levels) == len(codes) == len(names), "its levels do not match its codes")
    for level, level_codes in zip(levels, codes, strict=True):
        flat = isinstance(level, pd.Index) and not isinstance(level, pd.MultiIndex)
        require(flat, "a level is not an index")
        columns.check_distinct(level)
        columns.check_codes(level_codes, level)
        check_column(level_codes, len(codes[0]))
    return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)


def _weigh_levels(levels: list[Any], codes: object, names: object) -> int:
    require(type(levels) is list, "its levels are malformed")
    return sum(map(columns.weigh_labels, levels))


FORMATS = {
    **columns.FORMATS,
    "pandas.DataFrame": Format(_frame, _AXIS, _AXIS, (list, np.ndarray), dict, weight=_weigh_frame),
    "pandas.Series": Format(_series, _AXIS, COLUMN, object, dict, weight=_WEIGHT),
    "pandas.Index": Format(_index, COLUMN, object, (str, NONE), weight=_weigh_index),
    "pandas.RangeIndex": Format(
        pd.RangeIndex.from_range, range, object, weight=lambda span, _: _WEIGHT + 8 * len(span)
    ),
    "pandas.MultiIndex": Format(_multi_index, list, list, list, weight=_weigh_levels),
}
