"""A result as the outputs of a cell, in the shape that Jupyter's notebook files have."""

from __future__ import annotations

from typing import Any

from stepbox._model.model_text import in_order
from stepbox._model.outputs import as_json
from stepbox._model.result import Result


def as_jupyter(result: Result) -> list[dict[str, Any]]:
    """JSON data, of the `output_type`s stream, display_data, execute_result and error.

    Warnings are part of stderr. A stop from outside has its kind as its `ename`.
    """
    cell: list[dict[str, Any]] = []

    def add(output_type: str, **fields: object) -> None:
        cell.append({"output_type": output_type, **fields})

    for piece in in_order(result.stdout, result._output_notes):
        if isinstance(piece, str):
            add("stream", name="stdout", text=piece)
        elif result._output_notes[piece].is_last_value:
            data = as_json(result.outputs[piece])
            add("execute_result", data=data, metadata={}, execution_count=None)
        else:
            add("display_data", data=as_json(result.outputs[piece]), metadata={})
    if stderr := result.stderr + "".join(f"Warning: {text}\n" for text in result.warnings):
        add("stream", name="stderr", text=stderr)
    is_shown = any(note.is_last_value for note in result._output_notes)
    if result.value is not None and not is_shown:
        text = repr(result._printed) if type(result.value) is str else result._printed
        add("execute_result", data={"text/plain": text}, metadata={}, execution_count=None)
    if error := result.error:
        lines = str(error).split("\n")
        add("error", ename=error.type or error.kind, evalue=error.message, traceback=lines)
    return cell
