"""The host's Python objects to CBOR, as src/values/encode.cpp does it."""

from struct import pack
from typing import Any

from stepbox._values.portable import bounds
from stepbox._values.portable.bounds import Budget, Refused

_UNSIGNED, _NEGATIVE, _BYTES, _TEXT, _ARRAY, _MAP, _TAG = range(0, 0xE0, 0x20)
_SHORT_HEADS = [bytes([byte]) for byte in range(256)]
# An immutable part below this size is written out again, which keeps ordinary values plain.
_WORTH_SHARING = 1024
_IMMUTABLE = (tuple, frozenset, str, bytes)


class Encoded:
    """A value on its way, which an engine passes on unread."""

    def __init__(self, data: bytes, /) -> None:
        self._data = data

    def __bytes__(self) -> bytes:
        return self._data

    def __len__(self) -> int:
        return len(self._data)


def _head(major: int, argument: int) -> bytes:
    if argument < 24:
        return _SHORT_HEADS[major | argument]
    if argument < 2**8:
        return pack(">BB", major | 24, argument)
    if argument < 2**16:
        return pack(">BH", major | 25, argument)
    return (
        pack(">BI", major | 26, argument) if argument < 2**32 else pack(">BQ", major | 27, argument)
    )


class _Encoder:
    def __init__(self, converter: Any) -> None:
        self._converter = converter
        self._budget = Budget(bounds.UNBOUNDED)
        self._chunks: list[bytes | bytearray | memoryview] = []
        # By id: the part itself, so that its id is not used again, its first chunk and its extent.
        self._parts: dict[int, tuple[object, int, tuple[int, int] | None]] = {}
        # From the chunk of each reference to the first chunk of its part.
        self._references: dict[int, int] = {}
        self._mutables = 0  # How many parts so far have an identity that matters.

    def run(self, value: object) -> bytes:
        self._write(value)
        chunks = self._chunks
        numbers = {first: n for n, first in enumerate(sorted(set(self._references.values())))}
        for first in numbers:
            chunks[first] = _head(_TAG, bounds.SHAREABLE)
        for chunk, first in self._references.items():
            chunks[chunk] = _head(_TAG, bounds.REFERENCE) + _head(_UNSIGNED, numbers[first])
        return b"".join(chunks)

    def _write(self, value: Any) -> None:
        if self._write_scalar(value):
            return
        is_mutable = type(value) not in _IMMUTABLE
        self._mutables += is_mutable
        first, mutables = len(self._chunks), self._mutables
        self._chunks.append(b"")  # For a tag of sharing, since that is known only later.
        if known := self._parts.get(id(value)):
            if known[2] is None:
                raise Refused(
                    f"the value has a cycle: a '{type(value).__name__}' in it contains itself. "
                    "Pass one without circular references"
                )
            self._mutables += 1
            self._budget.reference(*known[2])
            self._references[first] = known[1]
            return
        if is_mutable:
            self._parts[id(value)] = (value, first, None)
        started = self._budget.start()
        self._write_content(value)
        extent = self._budget.finish(started)
        if is_mutable or extent[0] >= _WORTH_SHARING or mutables != self._mutables:
            self._parts[id(value)] = (value, first, extent)

    def _write_scalar(self, value: Any) -> bool:
        kind, chunks = type(value), self._chunks
        if kind is str and len(value) < _WORTH_SHARING:
            self._write_text(value)
        elif kind is int:
            major, magnitude = (_NEGATIVE, ~value) if value < 0 else (_UNSIGNED, value)
            if magnitude < 2**64:
                chunks.append(_head(major, magnitude))
                self._budget.walked += 8 * (magnitude > (4 if major else 256))
            else:
                chunks.append(_head(_TAG, bounds.NEGATIVE_BIGNUM if major else bounds.BIGNUM))
                self._write_bytes(magnitude.to_bytes((magnitude.bit_length() + 7) // 8, "big"))
        elif value is None or kind is bool:
            chunks.append(b"\xf6" if value is None else b"\xf5" if value else b"\xf4")
        elif kind is float:
            chunks.append(pack(">Bd", 0xFB, value))
            self._budget.walked += 8
        elif kind is complex:
            chunks += _head(_TAG, bounds.COMPLEX), _head(_ARRAY, 2)
            chunks.append(pack(">BdBd", 0xFB, value.real, 0xFB, value.imag))
            self._budget.walked += 8
        else:
            return False
        return True

    def _write_text(self, text: str) -> None:
        try:
            utf8 = text.encode()
        except UnicodeEncodeError:
            self._chunks.append(_head(_TAG, bounds.SURROGATE_TEXT))
            self._write_bytes(text.encode("utf-8", "surrogatepass"))
        else:
            self._chunks += _head(_TEXT, len(utf8)), utf8
            self._budget.walked += len(utf8)

    def _write_bytes(self, data: Any) -> None:
        view = memoryview(data)
        self._chunks += _head(_BYTES, view.nbytes), view if view.c_contiguous else view.tobytes()
        self._budget.walked += view.nbytes

    def _write_content(self, value: Any) -> None:
        kind, budget, chunks = type(value), self._budget, self._chunks
        if kind is str:
            return self._write_text(value)
        if kind is bytes or kind is bytearray or kind is memoryview:
            if kind is not bytes:
                chunks.append(_head(_TAG, bounds.BYTEARRAY))
            return self._write_bytes(value)
        budget.descend()
        budget.walked += 64
        if kind is list or kind is tuple:
            items = tuple(value)  # The converter runs Python code, which can change any container.
            if kind is tuple:
                chunks.append(_head(_TAG, bounds.TUPLE))
            chunks.append(_head(_ARRAY, len(items)))
            budget.walked += 8 * len(items)
            for item in items:
                self._write(item)
        elif kind is dict or kind is set or kind is frozenset:
            self._write_keyed(value.copy())
        else:
            self._write_converted(value)
        budget.depth -= 1

    def _write_keyed(self, value: Any) -> None:
        budget, sizes, is_dict = self._budget, [], type(value) is dict
        if not is_dict:
            self._chunks.append(_head(_TAG, bounds.SET if type(value) is set else bounds.FROZENSET))
        self._chunks.append(_head(_MAP if is_dict else _ARRAY, len(value)))
        budget.walked += (16 if is_dict else 8) * len(value)
        for key, item in value.items() if is_dict else zip(value, value, strict=True):
            before = budget.walked
            self._write(key)
            sizes.append(budget.walked - before)
            if is_dict:
                self._write(item)
        budget.check_hashes(list(value), sizes)

    def _write_converted(self, value: object) -> None:
        if (reduced := self._converter.reduce(value, bounds.UNBOUNDED)) is None:
            raise self._budget.too_large()
        tag, content = reduced
        if tag is not None:
            self._chunks.append(_head(_TAG, tag))
        if tag is not None and tag in bounds.TYPED_ARRAYS:
            self._write_bytes(content)
        elif not self._write_scalar(content):
            self._write_content(content)


def encode(value: object, converter: object, /) -> Encoded:
    """A TypeError names the type and what to pass instead, or the bound that was passed."""
    try:
        return Encoded(_Encoder(converter).run(value))
    except Refused as refusal:
        raise TypeError(str(refusal)) from None
