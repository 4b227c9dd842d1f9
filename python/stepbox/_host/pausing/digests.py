"""The digest of a call's arguments, by which alone two runs of a step agree on a call."""

from __future__ import annotations

from hashlib import sha256
from typing import TYPE_CHECKING, Any

from stepbox._host.pausing.recorded_values import Inert, Numbering, SessionValues, Tagged, room_of

if TYPE_CHECKING:
    from stepbox._engine.messages import Encoded, ToolRequest

# It begins a digest of the arguments' bytes, which is then longer than one of their values.
_OF_BYTES = b"bytes:"
_SIZE = 32


class _Walk:
    """Saved sessions hold these digests, so they must stay as they are."""

    def __init__(self, session: SessionValues, numbering: Numbering) -> None:
        self._session, self._numbering = session, numbering
        # The values met so far: one may be shared many times over.
        self._known: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        if id(value) not in self._known:
            self._known[id(value)] = value, b"a cycle"
            digest = sha256(self._label(value) + b":")
            digest.update(self._data(value))
            self._known[id(value)] = value, digest.digest()
        return self._known[id(value)][1]

    def _label(self, value: object) -> bytes:
        return b"_Tagged" if type(value) is Tagged else type(value).__name__.encode()

    def _data(self, value: Any) -> Any:
        kind = type(value)
        if kind is Tagged:
            return b"%d" % value.tag + self.digest(self._lasting_content(value))
        if kind in (list, tuple):
            return b"".join(map(self.digest, value))
        if kind in (set, frozenset, dict):  # As for `==`, their order does not count.
            return b"".join(sorted(map(self.digest, value.items() if kind is dict else value)))
        if kind in (bytes, bytearray, memoryview):
            return value
        return (hex(value) if kind is int else ascii(value)).encode()

    def _lasting_content(self, value: Tagged) -> Any:
        if value.name not in ("handle", "instance"):
            return value.content
        name, number, *rest = value.content
        if name == "handle":
            return [name, self._numbering.lasting(number), *rest]
        return [name, self._numbering.class_name(number, self._session), *rest]


def digest_of(name: str, arguments: Encoded, session: SessionValues, numbering: Numbering) -> bytes:
    """The same for the same arguments, in any process."""
    try:
        # A third item lists the handles that the code happened to let go of.
        args, kwargs = session.codec.decode(arguments, Inert(), room_of(session))[:2]
        if "." in name:
            args = (numbering.lasting(args[0]) if type(args[0]) is int else None, *args[1:])
        return _Walk(session, numbering).digest((args, kwargs))
    except (ValueError, TypeError, LookupError, RecursionError):
        return sha256(bytes(arguments)).digest()


def quick_digest(request: ToolRequest, session: SessionValues) -> bytes:
    """For large arguments. Their bytes serve, unless those may hold a session's own numbers."""
    data = bytes(request.arguments)
    if session.converter.handles or b"instance" in data:
        return digest_of(request.name, request.arguments, session, Numbering())
    return digest_of_bytes(data)


def digest_of_bytes(data: bytes) -> bytes:
    return _OF_BYTES + sha256(data).digest()


def is_of_bytes(digest: bytes | None) -> bool:
    return digest is not None and len(digest) > _SIZE
