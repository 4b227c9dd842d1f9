"""Encoded arguments and answers, read without making any object that they describe."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from stepbox._host.values.converter import HostConverter
from stepbox._model.limits import Limits
from stepbox._values.converter import Converter
from stepbox._values.formats import OBJECT, Reduced

if TYPE_CHECKING:
    from stepbox._engine.protocol import Codec

# Added to the number of a handle or class that another process gave out, so that it names nothing.
_FOREIGN = 1 << 40
_LEAST_ROOM = 64 << 20


class SessionValues(Protocol):
    """What pausing needs of a session's driver."""

    codec: Codec
    converter: HostConverter
    limits: Limits


class Tagged:
    """`name` is set for an object that begins with a number, as a handle or an instance does."""

    def __init__(self, tag: int, content: Any) -> None:
        self.tag, self.content = tag, content
        is_named = tag == OBJECT and type(content) is list and len(content) > 1
        self.name = content[0] if is_named and type(content[1]) is int else None


class Inert(Converter):
    def __init__(self) -> None:
        super().__init__({})
        self.made: list[Tagged] = []

    def weigh(self, content: Any) -> int:
        return 128

    def build(self, tag: int, content: Any) -> object:
        self.made.append(Tagged(tag, content))
        return self.made[-1]

    def reduce(self, value: Any, room: int) -> Reduced:
        return value.tag, value.content


def room_of(session: SessionValues) -> int:
    size = session.limits.value_size
    return 2**64 - 1 if size is None else 2 * size + _LEAST_ROOM


@dataclass
class Numbering:
    """What the numbers of handles and classes mean, in all the sessions that a step runs in.

    Each session counts from 0. So a class is known by its name, and a handle by a lasting number:
    the one that its variable had when the step was saved, or else one that no other has had.
    """

    first_handle: int = 0
    """The lasting number of this session's handle 0."""
    saved_variables: dict[str, list[int]] = field(default_factory=dict)
    """The lasting numbers in the host's variables, until the host gives those again."""
    names_classes: bool = True
    """False for a step that release 0.1.0 saved, whose digests leave them out."""
    _adopted: dict[int, int] = field(default_factory=dict)
    _foreign_classes: list[list[str]] = field(default_factory=list)

    def adopt_variables(self, session: SessionValues) -> None:
        for name, numbers in session.converter.handles.of_variables().items():
            if len(saved := self.saved_variables.pop(name, [])) == len(numbers):
                self._adopted.update(zip(numbers, saved, strict=True))

    def lasting(self, handle: int) -> int:
        if handle >= _FOREIGN:
            return handle - _FOREIGN
        return self._adopted.get(handle, self.first_handle + handle)

    def class_name(self, number: int, session: SessionValues) -> object:
        if not self.names_classes:
            return 0
        if number >= _FOREIGN:
            return self._foreign_classes[number - _FOREIGN]
        return _name_of(session.converter.classes.known[number])

    def renumbered(self, body: bytes, session: SessionValues, *, is_own: bool) -> bytes:
        """An answer on its way into a file or out of one, in which no number misleads."""
        if b"handle" not in body and (is_own or b"class" not in body):
            return body
        converter, codec = Inert(), session.codec
        value = codec.decode(codec.Encoded(body), converter, room_of(session))
        for each in converter.made:
            if each.name == "handle":
                number = self.lasting(each.content[1]) if is_own else each.content[1] % _FOREIGN
                each.content[1] = number + _FOREIGN
            elif each.name == "class" and not is_own:
                each.content[1] = self._class_number(each.content[2][1:3], session)
        return bytes(codec.encode(value, converter))

    def _class_number(self, name: list[str], session: SessionValues) -> int:
        if name in (sent := [*map(_name_of, session.converter.classes.known)]):
            return sent.index(name)
        if name not in self._foreign_classes:
            self._foreign_classes.append(name)
        return _FOREIGN + self._foreign_classes.index(name)


def _name_of(kind: type) -> list[str]:
    return [kind.__module__, kind.__qualname__]
