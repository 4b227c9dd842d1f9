"""Encoded arguments and answers, read without making any object that they describe."""

from __future__ import annotations

from hashlib import sha256
from typing import TYPE_CHECKING, Any, Protocol

from stepbox._host.values.converter import HostConverter
from stepbox._model.limits import Limits
from stepbox._values.converter import Converter
from stepbox._values.formats import OBJECT, Reduced

if TYPE_CHECKING:
    from stepbox._engine.messages import Encoded
    from stepbox._engine.protocol import Codec

# Added to the number of a handle or class that another process gave out, so that it names nothing.
_FOREIGN = 1 << 40
_LEAST_ROOM = 64 << 20


class SessionValues(Protocol):
    """What pausing needs of a session's driver."""

    codec: Codec
    converter: HostConverter
    limits: Limits


class _Tagged:
    def __init__(self, tag: int, content: Any) -> None:
        self.tag, self.content = tag, content
        is_named = tag == OBJECT and type(content) is list and len(content) > 1
        self.name = content[0] if is_named and type(content[1]) is int else None


class _Inert(Converter):
    def __init__(self) -> None:
        super().__init__({})
        self.made: list[_Tagged] = []

    def weigh(self, content: Any) -> int:
        return 128

    def build(self, tag: int, content: Any) -> object:
        self.made.append(_Tagged(tag, content))
        return self.made[-1]

    def reduce(self, value: Any, room: int) -> Reduced:
        return value.tag, value.content


def room_of(session: SessionValues) -> int:
    size = session.limits.value_size
    return 2**64 - 1 if size is None else 2 * size + _LEAST_ROOM


def _digest(value: Any, known: dict[int, tuple[object, bytes]]) -> bytes:
    """`known` has the containers met so far: one may be shared many times over."""
    kind = type(value)
    if id(value) in known:
        return known[id(value)][1]
    known[id(value)] = value, b"a cycle"
    if kind is _Tagged:
        content = value.content
        if value.name in ("handle", "instance"):  # A class's number depends on what came before.
            content = [value.name, content[1] % _FOREIGN * (value.name == "handle"), *content[2:]]
        data = b"%d" % value.tag + _digest(content, known)
    elif kind in (list, tuple):
        data = b"".join(_digest(item, known) for item in value)
    elif kind in (set, frozenset, dict):  # A set's order differs between processes.
        items = value.items() if kind is dict else value
        data = b"".join(sorted(_digest(item, known) for item in items))
    elif kind in (bytes, bytearray, memoryview):
        data = value
    else:
        data = (hex(value) if kind is int else ascii(value)).encode()
    digest = sha256(kind.__name__.encode() + b":")
    digest.update(data)
    known[id(value)] = value, digest.digest()
    return digest.digest()


def digest_of(name: str, arguments: Encoded, session: SessionValues) -> bytes:
    """The same for the same call, in any process."""
    try:
        # A third item lists the handles that the code happened to let go of.
        args, kwargs = session.codec.decode(arguments, _Inert(), room_of(session))[:2]
        if "." in name:
            args = (args[0] % _FOREIGN if type(args[0]) is int else None, *args[1:])
        return _digest((args, kwargs), {})
    except (ValueError, TypeError, LookupError, RecursionError):
        return sha256(bytes(arguments)).digest()


def renumbered(body: bytes, session: SessionValues) -> bytes:
    """An answer from another process, in which no number stands for the wrong thing here."""
    if b"handle" not in body and b"class" not in body:
        return body
    converter, codec = _Inert(), session.codec
    value = codec.decode(codec.Encoded(body), converter, room_of(session))
    sent = [[kind.__module__, kind.__qualname__] for kind in session.converter.classes.known]
    for each in converter.made:
        if each.name in ("handle", "class"):
            each.content[1] = each.content[1] % _FOREIGN + _FOREIGN
        if each.name == "class" and (name := each.content[2][1:3]) in sent:
            each.content[1] = sent.index(name)
    return bytes(codec.encode(value, converter))
