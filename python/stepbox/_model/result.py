"""What a step gives back."""

from __future__ import annotations

from stepbox._model.frozen import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal

    from stepbox._model.outputs import OutputNote


class StackFrame(Frozen):
    """One of the code's own stack frames."""

    __module__ = "stepbox"

    file: str
    """Such as "<step 3>", or a path."""
    line: int
    function: str
    source: str
    """The line's text, without its indent. A long one is cut."""

    def __init__(self, file: str, line: int, function: str, source: str) -> None:
        self.__dict__.update(file=file, line=line, function=function, source=source)


class Error(Frozen):
    """Why a step failed. `str(error)` is written for a model."""

    __module__ = "stepbox"

    kind: str
    type: str | None
    """The exception's class name. None if the step was stopped from outside."""
    message: str
    line: int | None
    traceback: str
    repeats: int
    _text: str
    # These are no fields, so that equality and `to_dict` go by the ones above alone.
    _cause: str | None = None
    _limit: str | None = None
    _frames: Sequence[StackFrame] = ()
    _parts: Sequence[str] = ("", "", "")
    """The stack, the reason and the remarks of Error::Parts in include/stepbox/report.h."""

    def __init__(
        self,
        *,
        kind: str,
        message: str,
        type: str | None = None,
        line: int | None = None,
        traceback: str = "",
        repeats: int = 1,
        text: str | None = None,
        cause: str | None = None,
        limit: str | None = None,
        frames: Sequence[StackFrame] = (),
        _parts: Sequence[str] = _parts,
    ) -> None:
        if text is None:
            text = f"{type}: {message}" if type else message
        self.__dict__.update(kind=kind, type=type, message=message, line=line)
        self.__dict__.update(traceback=traceback, repeats=repeats, _text=text)
        self.__dict__.update(_cause=cause, _limit=limit, _frames=frames, _parts=_parts)

    @property
    def cause(self) -> str:
        """The same as `kind`, or finer."""
        return self._cause or self.kind

    @property
    def limit(self) -> str | None:
        """The field of Limits that the code reached."""
        return self._limit

    @property
    def frames(self) -> tuple[StackFrame, ...]:
        """Outermost first. Of a deep stack, the outermost and the innermost ones."""
        return tuple(self._frames)

    def _reworded(self, kind: str, message: str, advice: str) -> Error:
        """A stop that the host has caused, under the name that the host has for it."""
        stack, _, remarks = self._parts
        return Error(
            kind=kind,
            message=message,
            line=self.line,
            traceback=stack and f"{stack}{message}\n",
            text=f"{stack}{message}{remarks}\n{advice}",
            frames=self._frames,
        )

    def __str__(self) -> str:
        return self._text


class ToolCall(Frozen):
    """One call of a host tool. `error` is None if it returned."""

    __module__ = "stepbox"

    name: str
    duration: float
    error: str | None
    _ending: str = "answered"
    """Or else "timed_out", or "unfinished" when the step ended."""

    def __init__(
        self, *, name: str, duration: float, error: str | None = None, _ending: str = _ending
    ) -> None:
        self.__dict__.update(name=name, duration=duration, error=error, _ending=_ending)


class FileChange(Frozen):
    """A file that a step left changed. `path` is relative to the workspace."""

    __module__ = "stepbox"

    path: str
    change: Literal["created", "modified", "deleted"]
    size: int
    """In bytes. 0 for a deleted file."""

    def __init__(
        self, path: str, change: Literal["created", "modified", "deleted"], size: int = 0
    ) -> None:
        self.__dict__.update(path=path, change=change, size=size)


class Usage(Frozen):
    """Seconds and bytes. `operations` is None unless that limit is on."""

    __module__ = "stepbox"

    wall_time: float
    cpu_time: float
    peak_memory: int
    operations: int | None

    def __init__(
        self,
        *,
        wall_time: float = 0.0,
        cpu_time: float = 0.0,
        peak_memory: int = 0,
        operations: int | None = None,
    ) -> None:
        self.__dict__.update(
            wall_time=wall_time, cpu_time=cpu_time, peak_memory=peak_memory, operations=operations
        )


class Finding(Frozen):
    """One thing that the check found. A step with a `certain` one is refused."""

    __module__ = "stepbox"

    rule: str
    line: int
    message: str
    certain: bool

    def __init__(self, *, rule: str, line: int, message: str, certain: bool) -> None:
        self.__dict__.update(rule=rule, line=line, message=message, certain=certain)


class Result(Frozen):
    """The outcome of one step. `str(result)` is the text to show a model."""

    __module__ = "stepbox"

    value: Any
    stdout: str
    stderr: str
    is_final_answer: bool
    error: Error | None
    state: Literal["kept", "rolled_back", "reset"]
    warnings: list[str]
    images: list[bytes]
    """PNG files."""
    outputs: list[dict[str, Any]]
    """What was displayed, each as a dict from MIME type to content. All of it is untrusted."""
    tool_calls: list[ToolCall]
    files: list[FileChange]
    """Sorted by path, without caches and temporary files. A warning says if it is cut short."""
    exit_code: int | None = None
    """Of a script or a command, as `subprocess` gives it. None for a step, and after a stop."""
    _usage: Usage
    """No field, so that two runs of the same code give equal results."""
    _own_text: str | None = None
    _output_notes: Sequence[OutputNote] = ()
    """One for each of `outputs`."""
    _coded_warnings: Sequence[tuple[str, str, str | None]] = ()
    """The text, the code and the limit of each warning that the engine gave."""
    _names_files = False
    _output_limit: int | None = None
    """What the streams and the displayed texts share in `str(result)`."""

    def __init__(
        self,
        *,
        value: Any = None,
        stdout: str = "",
        stderr: str = "",
        is_final_answer: bool = False,
        error: Error | None = None,
        state: Literal["kept", "rolled_back", "reset"] = "kept",
        warnings: list[str] | None = None,
        images: list[bytes] | None = None,
        outputs: list[dict[str, Any]] | None = None,
        tool_calls: list[ToolCall] | None = None,
        files: list[FileChange] | None = None,
        usage: Usage | None = None,
        _output_notes: Sequence[OutputNote] = (),
        exit_code: int | None = None,
        _coded_warnings: Sequence[tuple[str, str, str | None]] = (),
    ) -> None:
        self.__dict__.update(
            value=value,
            stdout=stdout,
            stderr=stderr,
            is_final_answer=is_final_answer,
            error=error,
            state=state,
            warnings=warnings or [],
            images=images or [],
            outputs=outputs or [],
            tool_calls=tool_calls or [],
            files=files or [],
            exit_code=exit_code,
            _usage=usage or Usage(),
            _output_notes=_output_notes,
            _coded_warnings=_coded_warnings,
        )

    def __hash__(self) -> int:
        return hash((self.stdout, self.stderr, self.error, self.state))

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def usage(self) -> Usage:
        return self._usage

    @property
    def _shown(self) -> Any:
        """`value` as the code saw it, with no host object behind a handle in it."""
        return self.__dict__.get("_masked", self.value)

    @property
    def _printed(self) -> str:
        """How the value prints in the session."""
        from stepbox._values.preview import MAX_LENGTH, preview

        text = self._own_text
        return preview(self._shown) if text is None else preview(text, 2 * MAX_LENGTH)

    @property
    def _files_text(self) -> str:
        from stepbox._model.model_text import files_text

        return files_text([(file.path, file.change, file.size) for file in self.files])

    def _warnings_without(self, code: str) -> list[str]:
        dropped = {text for text, its_code, _ in self._coded_warnings if its_code == code}
        return [text for text in self.warnings if text not in dropped]

    def raise_for_error(self) -> None:
        """Raise StepError if the step failed."""
        if self.error is not None:
            raise StepError(self.error, self)

    def to_dict(self) -> dict[str, Any]:
        """Data that json.dumps accepts. Images and binary outputs are in base64."""
        from binascii import b2a_base64

        from stepbox._model.outputs import as_json
        from stepbox._values.plain import to_jsonable

        error = self.error
        value, value_warnings = to_jsonable(self._shown)
        return {
            "ok": self.ok,
            **self._fields(),
            "value": value,
            "error": None if error is None else {**error._fields(), "text": str(error)},
            "warnings": [*self.warnings, *value_warnings],
            "images": [b2a_base64(png, newline=False).decode() for png in self.images],
            "outputs": [as_json(output) for output in self.outputs],
            "tool_calls": [call._fields() for call in self.tool_calls],
            "files": [file._fields() for file in self.files],
            "usage": self.usage._fields(),
        }

    def __str__(self) -> str:
        from stepbox._model.folding import fold
        from stepbox._model.model_text import count_images, last_value_text, with_displayed, within

        notes = self._output_notes
        printed = fold(with_displayed(self.stdout, notes)), fold(self.stderr)
        parts = within(self._output_limit, *printed)
        if self.is_final_answer:
            answer = self._printed
            # A table's first line must stay above its columns.
            parts.append("Final answer:" + ("\n" if "\n" in answer else " ") + answer)
        elif self.value is not None:
            parts.append(last_value_text(notes) or self._printed or "''")
        if self.images:
            parts.append(f"[{count_images(len(self.images))}]")
        if self._names_files:
            parts.append(self._files_text)
        parts += [f"Warning: {warning}" for warning in self.warnings]
        parts.append(str(self.error or ""))
        text = "\n".join(part.removesuffix("\n") for part in parts if part) or "(no output)"
        # A string value may hold lone surrogates, which no model's API or terminal accepts.
        return text.encode(errors="backslashreplace").decode()

    def __repr__(self) -> str:
        from stepbox._values.preview import preview

        outcome = (
            f"error={self.error!r}" if self.error else f"value={preview([self._shown], 200)[1:-1]}"
        )
        return f"<Result {outcome} stdout={self.stdout[:200]!r} state={self.state!r}>"


class StepError(Exception):
    """A step failed, and the caller asked for that as an exception."""

    __module__ = "stepbox"

    def __init__(self, error: Error, result: Result | None = None) -> None:
        super().__init__(error, result)
        self.error = error
        self.result = result

    def __str__(self) -> str:
        return str(self.error)


def attach_outputs(result: Result, rows: list[tuple[dict[str, Any], OutputNote]]) -> None:
    """For the engine, which completes a new result in this way if its step displayed anything."""
    from stepbox._model.outputs import parse_json_forms

    if broken := sum(parse_json_forms(output) for output, _ in rows):
        result.warnings.append(f"JSON that is not valid was left out of the outputs ({broken:,}).")
    rows = [row for row in rows if row[0]]
    pngs = [output.get("image/png", note.small_png) for output, note in rows]
    result.__dict__.update(
        outputs=[output for output, _ in rows],
        images=[png for png in pngs if png],
        _output_notes=[note for _, note in rows],
    )


def with_failure(result: Result, kind: str, fault: Exception) -> Result:
    """`result`, failed by something that the host found."""
    error = Error(kind=kind, type=type(fault).__name__, message=str(fault))
    return result._replace(value=None, is_final_answer=False, error=error)


def refused(fault: Exception) -> Result:
    """The result of a program that could not be run at all."""
    return with_failure(Result(), "policy", fault)
