"""Pickles the objects of pandas, polars and matplotlib that their own pickling would change."""

from __future__ import annotations

import pickle
import sys
from typing import Any

from stepbox._guest.saving import rebuild_libraries
from stepbox._guest.saving.calls import Reduced, Reducer


def _manager(manager: Any) -> Any:
    references = [getattr(block, "refs", None) for block in manager.blocks]
    if not any(each is not None and each.has_reference() for each in references):
        return NotImplemented
    plain = Reduced(manager.__reduce_ex__(pickle.HIGHEST_PROTOCOL))
    return rebuild_libraries.sharing_manager, (plain, list(map(id, references)))


def _index(index: Any) -> Any:
    references = vars(index).get("_references")
    if references is None or not references.has_reference():
        return NotImplemented
    plain = Reduced(index.__reduce_ex__(pickle.HIGHEST_PROTOCOL))
    return rebuild_libraries.sharing_index, (plain, id(references))


def _polars_series(series: Any) -> Any:
    """polars joins chunks on its threads, which a copy of the worker may lack. This needs none."""
    if series.n_chunks() == 1:
        return NotImplemented
    return series.rechunk().__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _polars_frame(frame: Any) -> Any:
    columns = frame.get_columns()
    if all(column.n_chunks() == 1 for column in columns):
        return NotImplemented
    joined = sys.modules["polars"].DataFrame([column.rechunk() for column in columns])
    joined.__class__ = type(frame)
    return joined.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _artist(artist: Any) -> Any:
    """matplotlib drops the callback by which a figure learns that it has to be shown again."""
    reduced, callback = artist.__reduce_ex__(pickle.HIGHEST_PROTOCOL), artist.stale_callback
    is_matplotlibs = getattr(callback, "__module__", "").partition(".")[0] == "matplotlib"
    if is_matplotlibs and len(reduced) > 2 and type(reduced[2]) is dict:
        return *reduced[:2], reduced[2] | {"stale_callback": callback}, *reduced[3:]
    return reduced


def _figure(figure: Any) -> Any:
    return NotImplemented


# The first that fits counts.
_REDUCERS = (
    ("pandas.core.internals.managers", "BaseBlockManager", _manager),
    ("pandas", "Index", _index),
    ("polars", "Series", _polars_series),
    ("polars", "DataFrame", _polars_frame),
    ("matplotlib.figure", "Figure", _figure),
    ("matplotlib.artist", "Artist", _artist),
)


def reducer_for(kind: type) -> Reducer | None:
    for module, name, reducer in _REDUCERS:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return reducer
    return None
