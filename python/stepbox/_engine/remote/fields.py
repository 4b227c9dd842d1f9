"""The records of protocol 1, by the names that they have on the wire.

Released clients send and expect exactly these names, and refuse a field that they do not know. So
a name never changes: when its class or attribute is renamed, the table says what it now maps to.
A new field has a default, and goes in `added` under a new revision.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from stepbox._engine import messages
from stepbox._model.limits import Limits
from stepbox._model.outputs import OutputNote
from stepbox._model.policy import Policy, Protection, names
from stepbox._model.result import Error, FileChange, Finding, Result, StackFrame, ToolCall, Usage

# The subprotocol of each revision. Both sides use the latest one that the client offers.
REVISIONS = ("stepbox.v1", "stepbox.v1.1")


@dataclass(frozen=True)
class Record:
    """A field is an attribute of `kind` and an argument of its constructor, under the same name.

    Where it is not, `read` gives the field from an instance and `build` makes the instance. An
    older peer does without an added field, unless it is `essential` and not at its default.
    """

    kind: type
    required: str = ""
    defaults: Mapping[str, object] = field(default_factory=dict)
    added: Mapping[int, Mapping[str, object]] = field(default_factory=dict)
    read: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    build: Callable[..., object] | None = None
    essential: str = ""


def _policy(*, env: Any, deny: object, imports: object, allow: object, **fields: Any) -> Policy:
    """Without what the constructor does for its own user, which the other side must not cause.

    It imports the modules that `deny` names, and copies the variables that a list as `env` names.
    """
    lists = {"imports": imports, "allow": allow}
    rules = {name: None if given is None else names(name, given) for name, given in lists.items()}
    return Policy(env=dict(env or ()), **fields)._replace(deny=names("deny", deny), **rules)


# A limit that was not given is left out, so that the server's own applies.
_NOT_GIVEN = object()
_LIMITS = (
    *("timeout", "total_timeout", "cpu_time", "tool_timeout", "memory", "disk", "value_size"),
    *("output", "int_bits", "operations", "while_iterations", "tool_calls", "threads", "processes"),
)


def _given_limit(name: str) -> Callable[[Limits], object]:
    return lambda limits: limits._given.get(name, _NOT_GIVEN)


def _limits(**fields: Any) -> Limits:
    return Limits(**{name: value for name, value in fields.items() if value is not _NOT_GIVEN})


def _is_judged(request: messages.StepRequest | messages.CallRequest) -> bool:
    if request.stops_at_output_limit != request.excludes_cpu_wait:
        raise ValueError("a server takes stops_at_output_limit and excludes_cpu_wait only together")
    return request.excludes_cpu_wait


def _judged(kind: type) -> Callable[..., object]:
    return lambda is_judged, **fields: kind(
        stops_at_output_limit=is_judged, excludes_cpu_wait=is_judged, **fields
    )


_BOTH_WAYS = {
    "Limits": Record(
        Limits,
        defaults=dict.fromkeys(_LIMITS, _NOT_GIVEN),
        added={1: {"checkpoints": _NOT_GIVEN}},
        read={name: _given_limit(name) for name in (*_LIMITS, "checkpoints")},
        build=_limits,
    ),
    "Policy": Record(
        Policy,
        defaults={"read": (), "write": (), "network": False, "processes": False, "env": None}
        | {"imports": None, "deny": (), "allow": None, "confinement": "required"},
        added={1: {"shell": False}},
        build=_policy,
    ),
}

FROM_CLIENT = _BOTH_WAYS | {
    "SessionSettings": Record(
        messages.SessionSettings, "limits policy workspace rollback", {"jobs": 1}
    ),
    "Dialect": Record(
        messages.Dialect,
        "",
        {"statement_values": False, "protected_names": (), "imports": None, "notebook": False},
    ),
    "Script": Record(messages.Script, "", {"name": "main.py", "args": (), "compile_only": False}),
    "Command": Record(messages.Command, "", {"folder": b"", "variables": b""}),
    "StepRequest": Record(
        messages.StepRequest,
        "source limits",
        {"live_output": False, "is_last": False, "is_judged": False}
        | {"dialect": None, "stdin": None, "script": None},
        added={1: {"live_displays": False, "command": None}},
        essential="command",
        read={"is_judged": _is_judged},
        build=_judged(messages.StepRequest),
    ),
    "CheckRequest": Record(messages.CheckRequest, "source"),
    "SetVariablesRequest": Record(messages.SetVariablesRequest, "values"),
    "SetToolsRequest": Record(messages.SetToolsRequest, "descriptions"),
    "GetVariableRequest": Record(messages.GetVariableRequest, "name"),
    "CallRequest": Record(
        messages.CallRequest,
        "function arguments limits effect key",
        {"is_judged": False},
        read={"is_judged": _is_judged},
        build=_judged(messages.CallRequest),
    ),
}

FROM_SERVER = _BOTH_WAYS | {
    "Protection": Record(Protection, "name active detail"),
    "Result": Record(
        Result,
        "",
        {"value": None, "stdout": "", "stderr": "", "is_final_answer": False, "error": None}
        | {"state": "kept", "warnings": [], "images": [], "outputs": [], "tool_calls": []}
        | {"files": [], "usage": None, "_output_notes": (), "exit_code": None},
        added={1: {"_coded_warnings": []}},
    ),
    "Error": Record(
        Error,
        "kind message",
        {"type": None, "line": None, "traceback": "", "repeats": 1, "text": None},
        added={1: {"cause": None, "limit": None, "frames": (), "_parts": ("", "", "")}},
        read={"text": str},
    ),
    "StackFrame": Record(StackFrame, "file line function source"),
    "OutputNote": Record(OutputNote, "text position is_last_value small_png"),
    "ToolCall": Record(
        ToolCall, "name duration", {"error": None}, added={1: {"_ending": "answered"}}
    ),
    "FileChange": Record(FileChange, "path change", {"size": 0}),
    "Usage": Record(
        Usage, "", {"wall_time": 0.0, "cpu_time": 0.0, "peak_memory": 0, "operations": None}
    ),
    "Finding": Record(Finding, "rule line message certain"),
    "Outcome": Record(
        messages.Outcome, "result value step released_handles findings", {"connections": ()}
    ),
    "ToolRequest": Record(messages.ToolRequest, "ticket name arguments detached"),
    "Output": Record(messages.Output, "stream text"),
    "Display": Record(messages.Display, "forms"),
    "History": Record(messages.History, "step paused is_doubtful unheard loss"),
    "Progress": Record(messages.Progress, "cpu_time memory line"),
}
