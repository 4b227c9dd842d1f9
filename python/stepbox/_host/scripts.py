"""Whole programs, which run and end as `python main.py` does."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from stepbox._engine.messages import Script
from stepbox._host.options import check_option_names, input_bytes
from stepbox._host.runner import Files, ProgramRunner, checked_files
from stepbox._host.session import Session
from stepbox._model.limits import Limits, overlay, require_limits
from stepbox._model.result import Result

Arguments: TypeAlias = Iterable[str | os.PathLike[str]]

# A script's output is for a program to compare, where a step's is for a model to read.
_SCRIPT_LIMITS = Limits(output=16_000_000)


def run_script(
    source: str | bytes,
    *,
    stdin: str | bytes | None = None,
    args: Arguments = (),
    files: Files | None = None,
    **options: Any,
) -> Result:
    """Run `source` as `python main.py ARGS` would, in a new workspace that holds `files`.

    `options` are those of `Session`. The result has an `exit_code`, and is `ok` if that is 0.
    """
    return run_in_new_session(Session, source, stdin, args, files, options)


def run_in_new_session(
    open_session: Callable[..., Session],
    source: str | bytes,
    stdin: str | bytes | None,
    args: Arguments,
    files: Files | None,
    options: dict[str, Any],
) -> Result:
    check_option_names(options)
    script, data = Script(args=_arguments(args)), input_bytes(stdin)
    files = checked_files(files, script)
    given = options.get("limits")
    limits = _SCRIPT_LIMITS if given is None else overlay(_SCRIPT_LIMITS, require_limits(given))
    with ProgramRunner(open_session(**options | {"limits": limits}), files) as runner:
        return runner.run(source, script=script, stdin=data)


def _arguments(args: Arguments) -> list[str]:
    if isinstance(args, str | bytes) or not hasattr(args, "__iter__"):
        raise TypeError(f"args must be a list of strings, not {args!r}")
    return [os.fsdecode(argument) for argument in args]
