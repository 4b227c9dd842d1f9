"""Saving the files that a final answer names, since a private workspace ends with its session."""

from __future__ import annotations

import errno
import re
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from stepbox import Limits, StepError
from stepbox.integrations.smolagents._sandbox import Sandbox

_MOST_FILES = 1000
_LARGEST_PART = 16 << 20


class _NoRoom(OSError):
    pass


def save_named_files(answer: Any, sandbox: Sandbox) -> tuple[Any, dict[str, Path]]:
    """The answer, with its absolute paths leading to the copies, and the copies by name.

    The workspace may be on another machine, so it is read only through the session.
    """
    saved: dict[str, Path] = {}
    if not (names := sandbox.session.list_files()):
        return answer, saved
    texts: list[str] = []
    _map_texts(answer, lambda text: texts.append(text) or text)  # type: ignore[func-returns-value]
    text = "\n".join(texts)
    named = (name for name in names if name in text and _mention(name).search(text))
    # A sparse file may be far longer than the disk limit lets it be when copied.
    folder, room = None, sandbox.given_limits.get("disk") or Limits().disk or 0
    for name in islice(named, _MOST_FILES):
        folder = folder or Path(tempfile.mkdtemp(prefix="stepbox-answer-"))
        try:
            room -= _copy(_parts(sandbox, name), folder, name, room)
            saved[name] = folder / name
        except (OSError, StepError) as fault:
            sandbox.notes.append(f"Warning: {name} could not be saved: {fault}")
            if isinstance(fault, _NoRoom):
                break
    workspace = sandbox.session.workspace

    def redirect(text: str) -> str:
        for name, path in saved.items():
            text = text.replace((workspace / name).as_posix(), str(path))
        return text

    has_paths = saved and workspace.as_posix() in text
    return (_map_texts(answer, redirect) if has_paths else answer), saved


def _mention(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)")


def _parts(sandbox: Sandbox, name: str) -> Iterator[bytes]:
    try:
        yield sandbox.session.read_file(name)
        return
    except OSError as fault:
        if fault.errno != errno.EFBIG:
            raise
    # The file is over Limits.value_size, which bounds one value, so it is read in parts.
    size = min((sandbox.given_limits.get("value_size") or _LARGEST_PART) // 2, _LARGEST_PART)
    path, start = (sandbox.session.workspace / name).as_posix(), 0
    while type(part := sandbox.ask("read_part", path, start, size)) is bytes and part:
        yield part
        if len(part) < size:
            return
        start += size


def _copy(parts: Iterator[bytes], folder: Path, name: str, room: int) -> int:
    """Write a file of at most `room` bytes, and return its size."""
    path = folder / name
    # A name that the code chose may mean more on another system, as a backslash does on Windows.
    if not path.resolve().is_relative_to(folder.resolve()):
        raise OSError("its name leads out of the folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("wb") as copy:
            for part in parts:
                if copy.tell() + len(part) > room:
                    raise _NoRoom(
                        "with it, the answer's files pass Limits.disk, so no more are saved"
                    )
                copy.write(part)
            return copy.tell()
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if type(value) is str:
        return change(value)
    if isinstance(value, Path):
        return Path(change(str(value)))
    if type(value) in (list, tuple, set):
        return type(value)(_map_texts(item, change) for item in value)
    if type(value) is dict:
        return {key: _map_texts(item, change) for key, item in value.items()}
    return value
