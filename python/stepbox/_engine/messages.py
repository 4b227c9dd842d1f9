"""What a session asks of its engine, and what it hears back.

Values inside these records are encoded by the engine's codec. An engine passes them on unread.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, BinaryIO, Literal, Protocol

    from stepbox._model.limits import Limits
    from stepbox._model.policy import Policy
    from stepbox._model.result import Finding, Result

    class Encoded(Protocol):
        def __bytes__(self) -> bytes: ...
        def __len__(self) -> int: ...

    # "query" changes nothing. "change" lasts as a step's work does. "setup" is made again in each
    # new worker, in its place among the host's variables.
    Effect = Literal["query", "change", "setup"]
    Rollback = bool | Literal["all"]
    # The host, its address, the port or 0, and whether the policy allowed it.
    ConnectionAttempt = tuple[str, str | None, int, bool]


class SessionSettings:
    """`jobs` is how many sessions work at once, and so share the cores."""

    def __init__(
        self,
        limits: Limits,
        policy: Policy,
        workspace: str | None,
        rollback: Rollback,
        jobs: int = 1,
    ) -> None:
        self.limits, self.policy, self.workspace = limits, policy, workspace
        self.rollback, self.jobs = rollback, jobs


class Dialect:
    """Conventions of a framework that differ from a REPL's; see src/wire/terms.h."""

    def __init__(
        self,
        statement_values: bool = False,
        protected_names: Sequence[str] = (),
        imports: Sequence[str] | None = None,
        notebook: bool = False,
    ) -> None:
        self.statement_values, self.protected_names = statement_values, protected_names
        self.imports, self.notebook = imports, notebook


class Script:
    """Makes a step's source a file that runs as `python NAME ARGS` does, and ends its process.

    With `compile_only` nothing runs, and the code is kept for later scripts of the same source.
    """

    def __init__(
        self, name: str = "main.py", args: Sequence[str] = (), compile_only: bool = False
    ) -> None:
        self.name, self.args, self.compile_only = name, args, compile_only


class Command:
    """Makes a step's source a line for the shell, or else arguments that are each ended by a null.

    `folder` is from the workspace. Each NAME=VALUE of `variables` is ended by a null too.
    """

    def __init__(self, folder: bytes = b"", variables: bytes = b"") -> None:
        self.folder, self.variables = folder, variables


class StepRequest:
    """After one that `is_last`, no checkpoint is taken. Only a local engine takes an open file.

    With `stops_at_output_limit`, a stream that passes `limits.output` stops the step instead of
    being cut. With `excludes_cpu_wait`, `limits.timeout` leaves out the waits for a CPU.
    """

    def __init__(
        self,
        source: bytes,
        limits: Limits,
        live_output: bool = False,
        is_last: bool = False,
        dialect: Dialect | None = None,
        stdin: bytes | BinaryIO | None = None,
        script: Script | None = None,
        stops_at_output_limit: bool = False,
        excludes_cpu_wait: bool = False,
        live_displays: bool = False,
        command: Command | None = None,
    ) -> None:
        self.source, self.limits = source, limits
        self.live_output, self.live_displays = live_output, live_displays
        self.is_last, self.dialect = is_last, dialect
        self.stdin, self.script, self.command = stdin, script, command
        self.stops_at_output_limit = stops_at_output_limit
        self.excludes_cpu_wait = excludes_cpu_wait


class CheckRequest:
    def __init__(self, source: bytes) -> None:
        self.source = source


class SetVariablesRequest:
    def __init__(self, values: dict[str, Encoded]) -> None:
        self.values = values


class SetToolsRequest:
    def __init__(self, descriptions: dict[str, Encoded]) -> None:
        self.descriptions = descriptions


class GetVariableRequest:
    def __init__(self, name: str) -> None:
        self.name = name


class CallRequest:
    """A call in the worker that is no step. A "setup" call replaces an earlier one of its `key`.

    Only a local engine takes a `file`, whose descriptor the function gets from `take_file`.
    """

    def __init__(
        self,
        function: str,
        arguments: Encoded,
        limits: Limits,
        effect: Effect,
        key: str,
        stops_at_output_limit: bool = False,
        excludes_cpu_wait: bool = False,
        file: BinaryIO | None = None,
    ) -> None:
        self.function, self.arguments, self.limits = function, arguments, limits
        self.effect, self.key, self.file = effect, key, file
        self.stops_at_output_limit = stops_at_output_limit
        self.excludes_cpu_wait = excludes_cpu_wait


class ToolRequest:
    """To be answered once, by its `ticket`. One that is `detached` belongs on another thread."""

    def __init__(self, ticket: int, name: str, arguments: Encoded, detached: bool) -> None:
        self.ticket, self.name, self.arguments, self.detached = ticket, name, arguments, detached


# A reply's `error` for a tool that has returned, and so acted, after the code stopped waiting. The
# code gets the body as an exception, and the call's record has no error.
RETURNED_LATE = ""


class Output:
    def __init__(self, stream: str, text: str) -> None:
        self.stream, self.text = stream, text


class Display:
    """An output as it is shown: its content by MIME type, with JSON still as text."""

    def __init__(self, forms: dict[str, Any]) -> None:
        self.forms = forms


class Outcome:
    """How a request ended. `result` still lacks its value, and `step` counts the steps so far."""

    def __init__(
        self,
        result: Result,
        value: Encoded | None,
        step: int,
        released_handles: list[int],
        findings: list[Finding],
        connections: Sequence[ConnectionAttempt] = (),
    ) -> None:
        self.result, self.value, self.step = result, value, step
        self.released_handles, self.findings = released_handles, findings
        self.connections = connections


class History:
    """Where a named session stands for a caller who has just attached it.

    `paused` is its paused step as a saved session holds it, which `is_doubtful` if it may have gone
    on since. `unheard` are warnings of its next result, and `loss` the one for lost variables.
    """

    def __init__(
        self, step: int, paused: bytes, is_doubtful: bool, unheard: list[str], loss: str
    ) -> None:
        self.step, self.paused, self.is_doubtful = step, paused, is_doubtful
        self.unheard, self.loss = unheard, loss


class Progress:
    def __init__(self, cpu_time: float, memory: int, line: int | None) -> None:
        self.cpu_time, self.memory, self.line = cpu_time, memory, line


if TYPE_CHECKING:
    Request = (
        StepRequest
        | CheckRequest
        | SetVariablesRequest
        | SetToolsRequest
        | GetVariableRequest
        | CallRequest
    )
    # None is a pause, in which Python can handle signals.
    Event = Outcome | ToolRequest | Output | Display | None
