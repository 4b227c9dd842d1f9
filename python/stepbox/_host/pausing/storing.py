"""A paused step as the bytes in a saved session. They are data, and may be forged."""

from hashlib import sha256
from typing import Any

from stepbox._host.pausing.paused_step import PausedStep
from stepbox._host.pausing.recorded_values import Numbering, SessionValues, room_of
from stepbox._host.tools.calls import Call
from stepbox._model.saving import Pending
from stepbox._values.converter import Converter
from stepbox._values.formats import Reduced, Uncopyable, named
from stepbox._values.shapes import fields_of, shape_of

_NONE = type(None)
_STEP = {"tool": str, "args": tuple, "kwargs": dict, "payload": object, "code": str, "stdout": str}
# A name, a size that is no longer read, a digest, a state, an answer and its error.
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
    """The bytes, and warnings for the operator. ValueError if they would not load."""
    step.settle(session)
    numbering, handles = step.numbering, session.converter.handles
    variables = {name: [*map(numbering.lasting, n)] for name, n in handles.of_variables().items()}
    record = {
        **step.pending._fields(),
        "stdin": step.stdin,
        "calls": [_fields(call, step, session) for call in step.calls],
        "identities": {
            "calls": [call.id for call in step.calls],
            "pending": step.pending.id,
            "next_handle": numbering.first_handle + handles.made_in_step().stop,
            "variables": numbering.saved_variables | variables,
            "names_classes": numbering.names_classes,
        },
        "streamed": step.streamed,
        "warnings": step.warnings,
        "wall_time": float(step.wall_time),
    }
    converter = _DataOnly()
    try:
        data = bytes(session.codec.encode(record, converter))
        session.codec.decode(session.codec.Encoded(data), _DataOnly(), room_of(session))
    except (TypeError, ValueError) as fault:
        tool = step.pending.tool
        raise ValueError(f"the step that {tool} has paused cannot be saved: {fault}") from None
    return data, [
        f"The pending call holds a {name}, which is not data. Once loaded, it shows as an Opaque."
        for name in converter.left_out
    ]


def _fields(call: Call, step: PausedStep, session: SessionValues) -> tuple[object, ...]:
    state = "pending" if call.state == "paused" and call.id == step.pending.id else call.state
    body = None
    if call.body is not None:
        body = step.numbering.renumbered(bytes(call.body), session, is_own=True)
    return call.name, 0, call.digest, state, body, call.error


def _require(values: Any, kinds: Any) -> None:
    if type(values) not in (tuple, list) or len(values) != len(kinds):
        raise ValueError("a record has the wrong length")
    if not all(map(isinstance, values, kinds)):
        raise ValueError("a field has the wrong type")


def _call(fields: Any, call_id: str | None, numbering: Numbering, session: SessionValues) -> Call:
    call = Call(fields[0])
    call.digest, state, body, call.error = fields[2:]
    call.id, call.state = call_id, "paused" if state == "pending" else state
    if body is not None:
        call.body = session.codec.Encoded(numbering.renumbered(body, session, is_own=False))
    return call


def _identities(record: dict[str, Any], data: bytes) -> tuple[list[str | None], str, Numbering]:
    """The id of each call, that of the pending one, and the step's numbering."""
    calls = record["calls"]
    if (facts := record.get("identities")) is None:  # Release 0.1.0 had none.
        stem = sha256(data).hexdigest()[:24]
        ids: list[str | None] = [f"{stem}{position:08x}" for position in range(len(calls))]
        position = [fields[3] for fields in calls].index("pending")
        return ids, str(ids[position]), Numbering(names_classes=False)
    rest = [facts[n] for n in ("calls", "pending", "next_handle", "variables", "names_classes")]
    _require(rest, (list, str, int, dict, bool))
    ids, pending, first_handle, variables, names_classes = rest
    _require(ids, [(str, _NONE)] * len(calls))
    for numbers in variables.values():
        _require(numbers, [int] * len(numbers))
    if not pending or ids.count(pending) != 1:
        raise ValueError("it has no pending call")
    return ids, pending, Numbering(first_handle, variables, names_classes)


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
        for fields in calls:
            _require(fields, _CALL)
        ids, pending_id, numbering = _identities(record, data)
        return PausedStep(
            Pending(**{name: record[name] for name in _STEP}, id=pending_id),
            stdin,
            [_call(*each, numbering, session) for each in zip(calls, ids, strict=True)],
            streamed,
            warnings,
            wall_time if 0 <= wall_time < _LONGEST_RUN else _LONGEST_RUN,
            numbering=numbering,
        )
    except (LookupError, TypeError) as fault:
        raise ValueError(repr(fault)[:200]) from None
