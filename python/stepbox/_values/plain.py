"""Any value as strict JSON data, for logs and for programs that read results."""

import sys
from collections.abc import Iterable
from typing import Any

from stepbox._values.opaque import Opaque
from stepbox._values.preview import MAX_LENGTH, preview

_MAX_SIZE = 16 << 20  # Roughly, in characters of JSON.
_ITEM_SIZE = 8
_MAX_DEPTH = 100
_MAX_INT_BITS = 14_000  # json.dumps and json.loads refuse more than 4,300 digits.
_CUT = "... (cut short)"
_CUT_WARNING = (
    f'The value was cut where it says "cut short": as JSON it keeps about {_MAX_SIZE >> 20} MiB, '
    f"{_MAX_DEPTH} levels, and {MAX_LENGTH:,} characters of an object that only prints. "
    "Write a larger one to a file, or read Result.value, which is whole."
)
_PRINTED_AS_TEXT = ("decimal", "fractions", "uuid", "pathlib", "ipaddress", "zoneinfo", "datetime")


def to_jsonable(value: object) -> tuple[Any, list[str]]:
    """Data that json.dumps(allow_nan=False) and UTF-8 accept, and a warning of any cut."""
    flattener = _Flattener()
    return flattener.flatten(value, 0), [_CUT_WARNING] if flattener.has_cut else []


class _Flattener:
    def __init__(self) -> None:
        self._room = _MAX_SIZE
        self._within: set[int] = set()
        self.has_cut = False

    def _cut(self) -> str:
        self.has_cut = True
        return _CUT

    def flatten(self, value: Any, depth: int) -> Any:
        self._room -= _ITEM_SIZE
        kind = type(value)
        if value is None or kind is bool:
            return value
        if kind is str:
            return self._text(value)
        if kind is int:
            if value.bit_length() > _MAX_INT_BITS:
                return self._text(hex(value))
            self._room -= value.bit_length() // 3
            return value
        if kind is float:
            return value if value - value == 0 else repr(value)
        if depth > _MAX_DEPTH or id(value) in self._within:
            return self._cut()
        self._within.add(id(value))
        try:
            if kind is dict:
                return self._mapping(value, depth + 1)
            if kind in (list, tuple, set, frozenset):
                return self._items(value, depth + 1)
            return self._rich(value, depth + 1)
        except Exception:
            return self._printed(value)
        finally:
            self._within.remove(id(value))

    def _text(self, text: str) -> str:
        room = max(self._room, 100)
        self._room -= len(text)
        if len(text) > room:
            text = text[:room] + self._cut()
        return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()

    def _printed(self, value: object) -> str:
        text = preview(value)
        self.has_cut |= len(text) > MAX_LENGTH
        return self._text(text)

    def _items(self, items: Iterable[Any], depth: int) -> list[Any]:
        flat: list[Any] = []
        for item in items:
            if self._room < 0:
                flat.append(self._cut())
                break
            flat.append(self.flatten(item, depth))
        return flat

    def _mapping(self, mapping: Any, depth: int) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for key, item in mapping.items():
            if self._room < 0:
                flat["..."] = self._cut()
                break
            name = None if isinstance(key, tuple | frozenset) else self.flatten(key, depth)
            if type(name) is not str:
                name = self._printed(key if name is None else name)
            if name in flat or (type(key) is not str and name in mapping):
                name = f"{name} ({type(key).__name__}, item {len(flat)})"  # As for 1 beside "1".
            flat[name] = self.flatten(item, depth)
        return flat

    def _rich(self, value: Any, depth: int) -> Any:
        kind = type(value)
        package = kind.__module__.partition(".")[0]
        if kind is Opaque:
            return self._text(value.text)
        if isinstance(value, bytes | bytearray):
            return self._text(repr(bytes(value[: max(self._room, 100)])))
        if isinstance(value, dict) or (package, kind.__name__) == ("builtins", "frozendict"):
            return self._mapping(value, depth)
        if isinstance(value, list | tuple) or _is(value, "collections", "deque"):
            return self._items(value, depth)
        if _is(value, "enum", "Enum"):
            return self.flatten(value.value, depth)
        if _is(value, "numpy", "ndarray"):
            return self._items(value, depth) if value.ndim else self.flatten(value[()], depth)
        if _is(value, "numpy", "generic"):
            item = value.item()
            as_text = value.dtype.kind in "mM" or type(item) is kind
            return self._text(str(value)) if as_text else self.flatten(item, depth)
        if package == "pandas":
            return self._pandas(value, depth)
        if package == "datetime" and hasattr(kind, "isoformat"):
            return self._text(value.isoformat())
        if package in _PRINTED_AS_TEXT:
            return self._text(str(value))
        if _is(value, "stepbox._values.record", "Record"):
            return self._mapping(vars(value), depth)
        if _is(value, "pydantic", "BaseModel"):
            return self._mapping(dict(value), depth)
        if hasattr(kind, "__dataclass_fields__"):
            names = [field.name for field in sys.modules["dataclasses"].fields(value)]
            return self._mapping({name: getattr(value, name) for name in names}, depth)
        return self._printed(value)

    def _pandas(self, value: Any, depth: int) -> Any:
        pandas = sys.modules["pandas"]
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Timestamp):
            return self._text(value.isoformat())
        if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
            return self._items(value, depth)
        if not isinstance(value, pandas.DataFrame | pandas.Series):
            return self._text(str(value))
        is_frame = isinstance(value, pandas.DataFrame)
        width = value.shape[1] if is_frame else 1
        head = value.iloc[: max(self._room, 0) // (4 * _ITEM_SIZE * (width + 2)) + 1]
        labels = ("columns", value.columns) if is_frame else ("name", value.name)
        flat = {
            labels[0]: self.flatten(labels[1], depth),
            "index": self._items(head.index, depth),
            "data": self._items(head.itertuples(False, None) if is_frame else head, depth),
        }
        if len(head) < len(value):
            flat["data"].append(self._cut())
        return flat


def _is(value: object, module: str, name: str) -> bool:
    """isinstance, without importing a module that the value cannot be from."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
