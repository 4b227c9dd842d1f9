"""A paused step as the bytes in a saved session. They are data, and may be forged."""

from typing import Any

from stepbox._host.pausing.paused_step import PausedStep
from stepbox._host.pausing.recorded_values import SessionValues, renumbered, room_of
from stepbox._host.pausing.replay import settle_digest
from stepbox._host.tools.journal import Call
from stepbox._model.saving import Pending
from stepbox._values.converter import Converter
from stepbox._values.formats import Reduced, Uncopyable, named
from stepbox._values.shapes import fields_of, shape_of

_NONE = type(None)
_STEP = {"tool": str, "args": tuple, "kwargs": dict, "payload": object, "code": str, "stdout": str}
_CALL = (str, int, (bytes, _NONE), str, (bytes, _NONE), (str, _NONE))
_LONGEST_RUN = 1800.0


class _DataOnly(Converter):
    """The host never unpickles, so an object of its own becomes a Record or an Opaque."""

    def __init__(self) -> None:
        super().__init__({})
        self.left_out: dict[str, None] = {}

    def reduce(self, value: Any, room: int) -> Reduced:
        kind = type(value)
        if (shape := shape_of(kind)) == "enum":
            return None, value.value
        if shape:
            return named("record", kind.__name__, fields_of(value, shape))
        try:
            return super().reduce(value, room)
        except Uncopyable:
            self.left_out[kind.__name__] = None
            return named("opaque", kind.__name__, f"<{kind.__name__}>")


def store(step: PausedStep, session: SessionValues) -> tuple[bytes, list[str]]:
    """The bytes, and warnings for the operator."""
    for call in step.calls:
        settle_digest(call, session)
    record = {
        **step.pending._fields(),
        "stdin": step.stdin,
        "calls": [(c.name, c.size, c.digest, c.state, c.body, c.error) for c in step.calls],
        "streamed": step.streamed,
        "warnings": step.warnings,
        "wall_time": float(step.wall_time),
    }
    converter = _DataOnly()
    data = bytes(session.codec.encode(record, converter))
    return data, [
        f"The pending call holds a {name}, which is not data. Once loaded, it shows as an Opaque."
        for name in converter.left_out
    ]


def _require(values: Any, kinds: Any) -> None:
    if type(values) not in (tuple, list) or len(values) != len(kinds):
        raise ValueError("a record has the wrong length")
    if not all(map(isinstance, values, kinds)):
        raise ValueError("a field has the wrong type")


def _call(fields: Any, session: SessionValues) -> Call:
    _require(fields, _CALL)
    call = Call(fields[0], fields[1], None)
    call.digest, call.state, body, call.error = fields[2:]
    call.body = body and renumbered(body, session)
    return call


def restore(data: bytes, session: SessionValues) -> PausedStep:
    """Raises ValueError. The step's limits are never taken from the file."""
    record = session.codec.decode(session.codec.Encoded(data), _DataOnly(), room_of(session))
    _require([record], [dict])
    try:
        _require([record[name] for name in _STEP], list(_STEP.values()))
        rest = [record[name] for name in ("stdin", "calls", "streamed", "warnings", "wall_time")]
        _require(rest, ((bytes, _NONE), list, dict, list, float))
        stdin, calls, streamed, warnings, wall_time = rest
        _require(warnings, [str] * len(warnings))
        for seen in streamed.values():
            _require(seen, (int, str))
        return PausedStep(
            Pending(**{name: record[name] for name in _STEP}),
            stdin,
            [_call(fields, session) for fields in calls],
            streamed,
            warnings,
            wall_time if 0 <= wall_time < _LONGEST_RUN else _LONGEST_RUN,
        )
    except (LookupError, TypeError) as fault:
        raise ValueError(repr(fault)[:200]) from None
