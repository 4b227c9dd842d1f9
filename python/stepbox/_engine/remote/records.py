"""The protocol's messages: values, in which records and unread values are two more types."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from stepbox._engine.remote.fields import Record
from stepbox._model.errors import SandboxError, SessionLostError, UnavailableError

PATH = "/v1/session"
# The `number` of the replies that are a request's events.
EVENTS = 0

_EMBEDDED_CBOR, _RECORD = 24, 27
_FAULTS: tuple[type[Exception], ...] = (
    UnavailableError,
    SessionLostError,
    SandboxError,
    ValueError,
    TypeError,
)
# Characters of a fault's text, which may quote what the client sent.
_LONGEST_FAULT = 8000
_REQUIRED = object()


def _defaults(record: Record, revision: int) -> dict[str, object]:
    defaults = dict(record.defaults)
    for since, fields in record.added.items():
        defaults |= fields if since <= revision else {}
    return defaults


def _writer(name: str, record: Record, revision: int) -> Callable[[object], list[object]]:
    defaults = dict.fromkeys(record.required.split(), _REQUIRED) | _defaults(record, revision)
    fields = [(key, record.read.get(key, attrgetter(key)), at) for key, at in defaults.items()]
    unknown = [key for key in record.essential.split() if key not in defaults]

    def write(instance: object) -> list[object]:
        for key in unknown:
            if getattr(instance, key):
                raise ValueError(f"the other side's release of stepbox is too old for a {key}")
        given = {
            key: value for key, read, default in fields if (value := read(instance)) != default
        }
        return [name, given]

    return write


def _builder(name: str, record: Record, revision: int) -> Callable[[Any], object]:
    defaults, make = _defaults(record, revision), record.build or record.kind
    known = {*record.required.split(), *defaults}

    def build(fields: Any) -> object:
        if type(fields) is not dict or not fields.keys() <= known:
            raise ValueError(f"a {name} has a field that this side does not know")
        return make(**defaults | fields)

    return build


class Records:
    """One side's converter for messages. `wrap` makes the Encoded of that side's codec."""

    def __init__(
        self,
        sent: Mapping[str, Record],
        received: Mapping[str, Record],
        revision: int,
        wrap: Callable[[bytes], object],
    ) -> None:
        self._writers = {each.kind: _writer(name, each, revision) for name, each in sent.items()}
        self._builders = {name: _builder(name, each, revision) for name, each in received.items()}
        self._wrap, self.revision = wrap, revision

    def reduce(self, value: Any, room: int) -> tuple[int, object]:
        if (write := self._writers.get(type(value))) is None:
            return _EMBEDDED_CBOR, value.__bytes__()
        return _RECORD, write(value)

    def let_threads_run(self) -> None:
        """The native decoder calls this in a long message, to hand over the GIL."""

    def weigh(self, content: object) -> int:
        return 512

    def build(self, tag: int, content: Any) -> object:
        if tag == _EMBEDDED_CBOR and type(content) is bytes:
            return self._wrap(content)
        if tag != _RECORD or content[0] not in self._builders:
            raise ValueError("it holds a type that this side does not know")
        name, fields = content
        return self._builders[name](fields)


def describe_fault(fault: Exception) -> list[object]:
    if isinstance(fault, OSError):
        return [
            "OSError",
            fault.strerror or str(fault),
            fault.errno,
            fault.filename and fault.filename[:_LONGEST_FAULT],
        ]
    kind = next((each for each in _FAULTS if isinstance(fault, each)), SandboxError)
    return [kind.__name__, str(fault)[:_LONGEST_FAULT]]


def rebuild_fault(name: str, message: str, *details: Any) -> Exception:
    if name == "OSError":
        number, filename = details
        return OSError(message) if number is None else OSError(number, message, filename)
    return next((each for each in _FAULTS if each.__name__ == name), SandboxError)(message)
