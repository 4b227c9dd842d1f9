"""A sandbox backend for deepagents. See docs/guides/shell.md."""

from __future__ import annotations

import math
import uuid
from collections import deque
from typing import Any

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from stepbox import Limits, Pool, Session
from stepbox.integrations._machine import Machine, shell_options, with_lines

__all__ = ["StepboxSandbox"]

# The framework's own file tools pass whole files through a command's output.
_USUAL = Limits(timeout=120, output=2_000_000)
_TIMED_OUT = 124
_MOST_WARNINGS = 10
_FAULTS: dict[type, str] = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
}


class StepboxSandbox(BaseSandbox):  # type: ignore[misc, unused-ignore]
    """Runs an agent's commands in `session`, or in a new one with a shell.

    `options` are those of `Session`, for the new one. `close` closes either.
    """

    def __init__(
        self, session: Session | None = None, *, pool: Pool | None = None, **options: Any
    ) -> None:
        if session is None:
            session = (Session if pool is None else pool.session)(**shell_options(pool, options))
        elif pool is not None or options:
            raise TypeError("a sandbox takes a session or the options for one, and not both")
        self.session = session
        self._machine, self._id = Machine(session), f"stepbox-{uuid.uuid4().hex}"
        self._warnings: deque[str] = deque(maxlen=_MOST_WARNINGS)

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        ending = self._machine.run(
            f"exec 2>&1; {command}", _USUAL, math.inf if timeout == 0 else timeout
        )
        # The file tools parse what a successful command prints, so warnings wait for a failure.
        self._warnings += ending.warnings
        lines = [ending.explanation]
        while ending.status != 0 and self._warnings:
            lines.append(self._warnings.popleft())
        return ExecuteResponse(
            output=with_lines(ending.stdout + ending.stderr, lines),
            exit_code=_TIMED_OUT if ending.kind == "timeout" else ending.status,
            truncated=ending.cut_at is not None,
        )

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await self._machine.later(lambda: self.execute(command, timeout=timeout))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = []
        for path, data in files:
            fault = _fault_of_path(path)
            try:
                if fault is None:
                    self._machine.write(path, data)
            except OSError as error:
                fault = _name_of(error)
            responses.append(FileUploadResponse(path=path, error=fault))
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = []
        for path in paths:
            data, fault = None, _fault_of_path(path)
            try:
                if fault is None:
                    data = self._machine.read(path)
            except OSError as error:
                fault = _name_of(error)
            responses.append(FileDownloadResponse(path=path, content=data, error=fault))
        return responses

    def close(self) -> None:
        self.session.close()

    def __enter__(self) -> StepboxSandbox:
        return self

    def __exit__(self, *unused: object) -> None:
        self.close()


def _fault_of_path(path: str) -> str | None:
    return None if path.startswith("/") and "\0" not in path else "invalid_path"


def _name_of(error: OSError) -> str:
    return _FAULTS.get(type(error), str(error))
