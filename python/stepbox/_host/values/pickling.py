"""Pickle, which only ever goes from the host to the worker."""

import io
import pickle
from types import FunctionType
from typing import Any

from stepbox._values.formats import Uncopyable

# What a tool returns is pickled only if it is known to be data. Anything else may hold a key or a
# connection, and becomes a handle even if it could be pickled.
_DATA_PACKAGES = {"numpy", "pandas", "sympy", "shapely", "xarray", "array", "pint"}
_DATA_TYPES = {
    "builtins": {"ellipsis", "NotImplementedType"},
    "collections": {"ChainMap", "UserDict", "UserList", "UserString"},
    "dateutil": {"relativedelta"},
    "networkx": {"Graph", "DiGraph", "MultiGraph", "MultiDiGraph"},
    "polars": {"DataFrame", "Series"},
    "pyarrow": {"Table", "RecordBatch", "ChunkedArray", "Array", "Schema"},
    "re": {"Pattern"},
    "scipy": {"spmatrix", "sparray"},
    "torch": {"Tensor"},
    "xml": {"Element"},
}
_LIVE_TYPES = {"ExcelFile", "ExcelWriter", "HDFStore", "TextFileReader", "NpzFile"}


def is_data(value: object) -> bool:
    kind = type(value)
    if str(kind.__module__).partition(".")[0] in _DATA_PACKAGES:
        return not _LIVE_TYPES.intersection(base.__name__ for base in kind.__mro__)
    return any(
        base.__name__ in _DATA_TYPES.get(str(base.__module__).partition(".")[0], ())
        for base in kind.__mro__
    )


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            raise pickle.PicklingError(f"the worker cannot import {value.__name__} from __main__")
        return NotImplemented


def pickled(value: object) -> bytes:
    output = io.BytesIO()
    try:
        _Pickler(output, pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception as error:
        advice = "as a tool" if callable(value) else "as stepbox.expose(value, methods)"
        raise Uncopyable(value, f"Pass plain data, or pass it {advice} ({error})") from None
    return output.getvalue()
