"""Showing the code's text so that it stays text."""

import re
import sys
from enum import IntEnum
from typing import TextIO

from stepbox._model.model_text import last_value_text, with_displayed
from stepbox._model.result import Result
from stepbox._values.preview import preview


class Exit(IntEnum):
    OK = 0
    CODE_FAILED = 1
    USAGE = 2
    STOPPED = 3
    NO_SANDBOX = 4
    IO_ERROR = 74
    INTERRUPTED = 130
    BROKEN_PIPE = 141


# Control characters, which a terminal would obey, and those that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """`text` with its control characters spelled out. Line breaks and tabs stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(harmless(text).encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def write_json(content: object) -> None:
    """DEL is the one control character that json leaves as it is."""
    import json

    write(sys.stdout, json.dumps(content).replace("\x7f", "\\u007f") + "\n")


def complain(message: str) -> None:
    write(sys.stderr, f"stepbox: {message}\n")


class Screen:
    """Shows the steps of one session. If `live`, their output comes whole and as it is printed."""

    def __init__(self, *, live: bool, quotes_strings: bool = False) -> None:
        self._quotes_strings = quotes_strings
        self.listener = self._on_output if live else None
        self._open_line: TextIO | None = None
        # A carriage return waits here, in case its line feed is in the next piece of output.
        self._held = {"stdout": "", "stderr": ""}

    def _on_output(self, stream: str, text: str) -> None:
        text = self._held[stream] + text
        self._held[stream] = "\r" if text.endswith("\r") else ""
        try:
            self._put(stream, text.removesuffix("\r"))
        except OSError as error:
            raise CannotWrite(error) from None

    def _put(self, stream: str, text: str) -> None:
        if text:
            target = getattr(sys, stream)
            write(target, text)
            self._open_line = None if text.endswith("\n") else target

    def end_line(self) -> None:
        if self._open_line is not None:
            write(self._open_line, "\n")
            self._open_line = None

    def _say(self, stream: TextIO, text: str) -> None:
        self.end_line()
        write(stream, text + "\n")

    def remark(self, text: str) -> None:
        self._say(sys.stderr, text)

    def show(self, result: Result) -> None:
        """All of a result that has not been shown already."""
        if self.listener:
            # What was printed is on the screen already, so only the outputs' text is left.
            self._put("stdout", self._held["stdout"])
            self._put("stderr", self._held["stderr"])
            self._held = {"stdout": "", "stderr": ""}
            if displayed := with_displayed("", result._output_notes):
                self._say(sys.stdout, displayed.removesuffix("\n"))
        else:
            self._put("stdout", with_displayed(result.stdout, result._output_notes))
            self._put("stderr", result.stderr)
        if self._quotes_strings and type(result.value) is str:
            self._say(sys.stdout, preview(repr(result.value)))
        elif result.value is not None or result.is_final_answer:
            self._say(sys.stdout, last_value_text(result._output_notes) or result._printed)
        if result._names_files:
            self.remark(result._files_text)
        # A listener has been given all of the output.
        for warning in result._warnings_without("output_cut") if self.listener else result.warnings:
            self.remark(f"Warning: {warning}")
        if result.error is not None:
            self.remark(str(result.error))


class CannotWrite(BaseException):
    """Carries an OSError. It is no Exception, so it ends the step rather than become a warning."""


def exit_code(result: Result) -> Exit:
    if result.error is None:
        return Exit.OK
    raised = result.error.kind in ("syntax", "exception", "policy")
    return Exit.CODE_FAILED if raised else Exit.STOPPED
