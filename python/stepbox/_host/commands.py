"""Session.exec: a command, as a step that touches no variable."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import BinaryIO, TypeAlias

from stepbox._engine.messages import Command, StepRequest
from stepbox._host.driver import Driver
from stepbox._host.steps import limits_for_step, take_step
from stepbox._model.limits import Limits
from stepbox._model.result import Result

StrPath: TypeAlias = str | os.PathLike[str]
CommandLine: TypeAlias = str | Sequence[StrPath]


def run_command(
    session: object,
    driver: Driver,
    line: CommandLine,
    stdin: bytes | BinaryIO | None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    override: Limits | None = None,
) -> Result:
    if isinstance(line, str):
        text, source = line, _encoded("a command", line)
    elif isinstance(line, bytes | bytearray) or not isinstance(line, Sequence):
        raise TypeError(f"a command must be a str or a list of them, not {type(line).__name__}")
    elif not line:
        raise ValueError("a command needs at least a program's name")
    else:
        source = b"".join([_encoded("a command's argument", word) + b"\0" for word in line])
        text = shlex.join([os.fspath(word) for word in line])
    request = StepRequest(
        source,
        limits_for_step(driver, override),
        stdin=stdin,
        command=Command(b"" if cwd is None else _encoded("cwd", cwd), _variables(env)),
    )
    return take_step(session, driver, request, text)


def _encoded(what: str, text: object) -> bytes:
    """As the worker's file system takes it, whatever this machine's encoding is."""
    if isinstance(text, os.PathLike):
        text = os.fspath(text)
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{what} cannot hold a null character")
    return text.encode("utf-8", "surrogateescape")


def _variables(env: Mapping[str, str] | None) -> bytes:
    if env is None:
        return b""
    if not isinstance(env, Mapping):
        raise TypeError(f"env must map names to strings, and is a {type(env).__name__}")
    entries = []
    for name, value in env.items():
        encoded = _encoded("a name in env", name)
        if not encoded or b"=" in encoded:
            raise ValueError(f"env cannot hold the variable {name!r}")
        entries.append(encoded + b"=" + _encoded(f"env[{name!r}]", value) + b"\0")
    return b"".join(entries)
