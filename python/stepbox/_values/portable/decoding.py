"""Untrusted CBOR to Python objects, as src/values/decode.cpp does it."""

from struct import unpack
from typing import Any, SupportsBytes

from stepbox._values.portable import bounds
from stepbox._values.portable.bounds import Budget, Refused

_UNSIGNED, _NEGATIVE, _BYTES, _TEXT, _ARRAY, _MAP, _TAG, _SIMPLE = range(8)
_CONSTANTS = {0xF4: False, 0xF5: True, 0xF6: None}
_FLOATS = {0xF9: (">e", 2), 0xFA: (">f", 4), 0xFB: (">d", 8)}
_INCOMPLETE, _EMPTY_INSIDE = object(), object()


def _malformed(fault: str) -> ValueError:
    return ValueError(f"the value is malformed: {fault}")


class _Decoder:
    def __init__(self, data: bytes, converter: Any, max_size: int) -> None:
        self._data, self._at = data, 0
        self._converter = converter
        self._is_bounded = max_size != bounds.UNBOUNDED
        self._budget = Budget(max_size)
        self._short_texts: dict[bytes, str] = {}
        self._shared: list[tuple[object, int, int]] = []

    def run(self) -> Any:
        value = self._read(False)
        if self._at != len(self._data):
            raise _malformed("a message has bytes after its end")
        return value

    def _take(self, count: int) -> memoryview:
        start = self._at
        self._at += count
        if self._at > len(self._data):
            raise _malformed("a message is cut short")
        return memoryview(self._data)[start : self._at]

    def _head(self) -> tuple[int, int]:
        first = self._data[self._at]
        self._at += 1
        major, argument = first >> 5, first & 31
        if argument > 27:
            raise _malformed("an item has an indefinite or reserved length")
        if argument > 23:
            argument = int.from_bytes(self._take(1 << (argument - 24)), "big")
        if _BYTES <= major <= _MAP and argument > len(self._data) - self._at:
            raise _malformed("an item is longer than its message")
        return major, argument

    def _expect(self, wanted: int) -> int:
        major, argument = self._head()
        if major != wanted:
            raise _malformed("an item has the wrong type")
        return argument

    def _read(self, in_key: bool) -> Any:
        """Inside a key, other encoders' plain arrays and sets stand for tuples and frozensets."""
        first = self._data[self._at]
        if first in _CONSTANTS:
            self._at += 1
            return _CONSTANTS[first]
        if first in _FLOATS:
            self._budget.add(32, 8)
            return self._real()
        major, argument = self._head()
        if major == _TEXT:
            return self._text(argument)
        if major <= _NEGATIVE:
            if argument > (4 if major else 256):
                self._budget.add(32, 8)
            return ~argument if major else argument
        if major == _ARRAY:
            items = self._items(argument, in_key)
            return tuple(items) if in_key else items
        if major == _MAP:
            return self._dict(argument)
        if major == _TAG:
            return self._tagged(argument, in_key)
        if major == _BYTES:
            self._budget.add(64 + argument, argument)
            return bytes(self._take(argument))
        raise _malformed("a simple value is unknown")

    def _real(self) -> float:
        if (layout := _FLOATS.get(self._take(1)[0])) is None:
            raise _malformed("a complex number is not two floats")
        return float(unpack(layout[0], self._take(layout[1]))[0])

    def _text(self, size: int) -> str:
        if size > 40:
            return self._new_text(self._take(size), "strict")
        utf8 = self._data[self._at : self._at + size]
        self._at += size
        if (text := self._short_texts.get(utf8)) is None:
            text = self._short_texts[utf8] = self._new_text(utf8, "strict")
        else:
            self._budget.add(size, size)
        return text

    def _new_text(self, utf8: bytes | memoryview, errors: str) -> str:
        text = str(utf8, "utf-8", errors)
        if text.isascii():
            self._budget.add(56 + len(text), len(text))
        else:
            widest = ord(max(text))
            size = len(text) * (4 if widest > 0xFFFF else 2 if widest > 0xFF else 1)
            self._budget.add(80 + size, size)
        return text

    def _bytearray(self) -> bytearray:
        size = self._expect(_BYTES)
        self._budget.add(64 + size, size)
        return bytearray(self._take(size))

    def _items(self, count: int, in_key: bool) -> list[Any]:
        budget, items = self._budget, []
        budget.descend()
        budget.add(64 + 8 * count, 64 + 8 * count)
        for _ in range(count):
            items.append(self._read(in_key))
        budget.depth -= 1
        return items

    def _dict(self, count: int) -> dict[Any, Any]:
        budget, keys, sizes, items = self._budget, [], [], []
        budget.descend()
        budget.add(160 + 48 * count if count else 64, 64 + 16 * count)
        for _ in range(count):
            before = budget.walked
            keys.append(self._read(True))
            sizes.append(budget.walked - before)
            items.append(self._read(False))
        budget.depth -= 1
        budget.check_hashes(keys, sizes)
        result: dict[Any, Any] = {}
        for part in budget.timed_slices(sizes):
            result.update(zip(keys[part], items[part], strict=True))
        _require_distinct(len(result), count)
        return result

    def _set(self, is_frozen: bool) -> set[Any] | frozenset[Any]:
        budget, keys, sizes = self._budget, [], []
        budget.descend()
        count = self._array_length()
        budget.add(224 if count < 5 else 224 + 64 * count, 64 + 8 * count)
        for _ in range(count):
            before = budget.walked
            keys.append(self._read(True))
            sizes.append(budget.walked - before)
        budget.depth -= 1
        budget.check_hashes(keys, sizes)
        members: set[Any] = set()
        for part in budget.timed_slices(sizes):
            members.update(keys[part])
        _require_distinct(len(members), count)
        return frozenset(members) if is_frozen else members

    def _array_length(self) -> int:
        """Some encoders mark every array as shareable, even one that is the inside of a tag."""
        major, argument = self._head()
        if (major, argument) == (_TAG, bounds.SHAREABLE):
            self._budget.add(48, 0)
            major, argument = self._head()
            self._shared.append((_INCOMPLETE if argument else _EMPTY_INSIDE, 0, 0))
        elif (major, argument) == (_TAG, bounds.REFERENCE):
            number = self._expect(_UNSIGNED)
            if number < len(self._shared) and self._shared[number][0] is _EMPTY_INSIDE:
                return 0
        if major != _ARRAY:
            raise _malformed("an item has the wrong type")
        return argument

    def _tagged(self, tag: int, in_key: bool) -> Any:
        budget = self._budget
        if tag == bounds.TUPLE:
            return tuple(self._items(self._array_length(), in_key))
        if tag in (bounds.SET, bounds.FROZENSET):
            return self._set(in_key or tag == bounds.FROZENSET)
        if tag in (bounds.BIGNUM, bounds.NEGATIVE_BIGNUM):
            size = self._expect(_BYTES)
            budget.add(32 + size + size // 15, size)
            magnitude = int.from_bytes(self._take(size), "big")
            return magnitude if tag == bounds.BIGNUM else ~magnitude
        if tag == bounds.COMPLEX:
            if self._array_length() != 2:
                raise _malformed("a complex number is not two floats")
            budget.add(32, 8)
            return complex(self._real(), self._real())
        if tag == bounds.SURROGATE_TEXT:
            return self._new_text(self._take(self._expect(_BYTES)), "surrogatepass")
        if tag == bounds.BYTEARRAY:
            return self._bytearray()
        if tag == bounds.REFERENCE:
            return self._reference()
        if tag == bounds.SHAREABLE:
            start = self._at
            if self._head() == (_TAG, bounds.SHAREABLE):
                raise _malformed("an item is marked as shared twice")
            self._at, number = start, len(self._shared)
            budget.add(48, 0)
            self._shared.append((_INCOMPLETE, 0, 0))
            started = budget.start()
            value = self._read(in_key)
            self._shared[number] = (value, *budget.finish(started))
            return value
        budget.descend()
        is_array = tag in bounds.TYPED_ARRAYS
        content = self._bytearray() if is_array else self._read(False)
        budget.depth -= 1
        if tag == bounds.OBJECT and self._is_bounded:
            if (weight := self._converter.weigh(content)) < 0:
                raise budget.too_large()
            budget.add(weight, 64)
        else:
            budget.add(400 if is_array else 64, 64)
        return self._converter.build(tag, content)

    def _reference(self) -> object:
        number = self._expect(_UNSIGNED)
        if number >= len(self._shared):
            raise _malformed("a reference is to nothing")
        value, size, height = self._shared[number]
        if value is _INCOMPLETE or value is _EMPTY_INSIDE:
            raise Refused("the value has a cycle")
        self._budget.reference(size, height)
        return value


def _require_distinct(found: int, count: int) -> None:
    if found != count:
        raise Refused("two keys of a dict or set are equal once copied")


def decode(encoded: SupportsBytes | bytes, converter: object, max_size: int, /) -> Any:
    """Anything wrong with `encoded` is a ValueError, in bounded time and memory."""
    try:
        return _Decoder(bytes(encoded), converter, max_size).run()
    except Refused as refusal:
        raise ValueError(str(refusal)) from None
    except IndexError:
        raise _malformed("a message is cut short") from None
    except Exception as fault:
        if type(fault) is ValueError:
            raise
        cause = f"{type(fault).__name__}: {str(fault)[:1000]}"
        raise ValueError(f"the value cannot be rebuilt: {cause}") from None
