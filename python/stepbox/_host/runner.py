"""Whole programs, as scripts, `map`, batches, the judge and the server run them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, BinaryIO, ClassVar, TypeAlias, TypeVar

from stepbox._engine.messages import CallRequest, Script
from stepbox._host.session import Session, driver_of, session_around
from stepbox._host.steps import run_step
from stepbox._host.turns import Turn
from stepbox._model.limits import Limits
from stepbox._model.result import Result

if TYPE_CHECKING:
    from stepbox._engine.messages import Effect

Files: TypeAlias = Mapping[str, str | bytes]
Runner = TypeVar("Runner", bound="ProgramRunner")


class ProgramRunner:
    """Runs a program in `session`, with `files` in its workspace. A `with` block closes it."""

    _flags: ClassVar[dict[str, bool]] = {}

    def __init__(self, session: Session, files: Files | None = None) -> None:
        self.session, self._driver = session, driver_of(session)
        self.limits = self._driver.limits
        try:
            for path, content in (files or {}).items():
                session.write_file(path, content)
        except BaseException:
            session.close()
            raise

    def run(
        self,
        source: str | bytes,
        *,
        script: Script | None = None,
        stdin: bytes | BinaryIO | None = None,
        limits: Limits | None = None,
        is_last: bool = True,
    ) -> Result:
        """Run a step, or a `script`, whose source may be bytes. No checkpoint follows the last.

        A script ends the worker. Unless it `is_last`, the variables are then as before it.
        """
        flags = {"is_last": is_last, **self._flags}
        return run_step(self.session, self._driver, source, limits, stdin, script, **flags)

    def __enter__(self: Runner) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.session.close()


class GradingRunner(ProgramRunner):
    """Runs a program that gets a verdict, which must not depend on the machine's load.

    Its `timeout` leaves out waits for a CPU, and it is stopped once it has passed `Limits.output`.
    """

    _flags: ClassVar[dict[str, bool]] = {"stops_at_output_limit": True, "excludes_cpu_wait": True}

    def call(
        self, function: str, *arguments: object, limits: Limits, effect: Effect = "query"
    ) -> Result:
        """A call in the worker whose failure, output and usage are a result, as a step's are."""
        driver = self._driver
        with driver.turns.lock(), Turn(driver.turns):
            encoded = driver.codec.encode(arguments, driver.converter)
            request = CallRequest(
                function, encoded, limits, effect, function, file=None, **self._flags
            )
            return driver.result_of(driver.perform(request, limits), limits)

    def fork(self) -> GradingRunner:
        """A fork for one case. It takes no checkpoints, and closing it puts the workspace back."""
        driver = self._driver
        with driver.turns.lock(), Turn(driver.turns):
            return GradingRunner(session_around(driver.fork(disposable=True)))


def checked_files(files: Files | None, script: Script | None) -> Files:
    if files is not None and not hasattr(files, "items"):
        raise TypeError(f"files must be a mapping from path to content, not {type(files).__name__}")
    if script and any(os.path.normpath(path) == script.name for path in files or ()):
        raise ValueError(f"files cannot hold {script.name}, which is the script itself")
    return files or {}
