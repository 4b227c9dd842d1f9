"""Inspect's `sandbox="stepbox"`, which it finds by an entry point. See docs/guides/shell.md."""

from __future__ import annotations

import errno
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict, JsonValue

from stepbox import Limits, Policy, Session
from stepbox.integrations._machine import Machine, shell_options

__all__ = ["StepboxConfig"]

T = TypeVar("T")


class StepboxConfig(BaseModel):
    """The keywords of `Policy` and of `Limits`, as plain data, since Inspect logs them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    policy: dict[str, JsonValue] = {}
    limits: dict[str, JsonValue] = {}

    def __hash__(self) -> int:
        return hash((frozenset(self.policy), frozenset(self.limits)))


def _options_of(config: SandboxEnvironmentConfigType | None) -> dict[str, Any]:
    if not isinstance(config, StepboxConfig | None):
        raise TypeError(f"the config of a stepbox sandbox must be a StepboxConfig, not {config!r}")
    given: dict[str, Any] = (config or StepboxConfig()).model_dump()
    return shell_options(
        None, {"policy": Policy(**given["policy"]), "limits": Limits(**given["limits"])}
    )


@sandboxenv(name="stepbox")
class _Environment(SandboxEnvironment):  # type: ignore[misc, unused-ignore]
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._machine, self._is_open = Machine(session), True

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return StepboxConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        session = await anyio.to_thread.run_sync(partial(Session, **_options_of(config)))
        return {"default": cls(session)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                own = environment.as_type(cls)
                own._is_open = False
                await anyio.to_thread.run_sync(own._machine.session.close)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        usual = Limits(timeout=None, output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        run = partial(self._machine.run, cmd, usual, timeout, stdin=input, cwd=cwd, env=env)
        ending = await self._do(user, run)
        output = ending.stdout + ending.stderr
        if ending.kind == "timeout":
            raise SandboxTimeoutError(ending.message, output, reason="command")
        if ending.type == "PermissionError":
            raise PermissionError(ending.message)
        if ending.cut_at is not None:
            raise OutputLimitExceededError(f"{ending.cut_at:,} characters", output)
        return ExecResult(ending.status == 0, ending.status, ending.stdout, ending.explained_stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        data = contents.encode() if isinstance(contents, str) else contents
        await self._do(user, partial(self._machine.write, file, data))

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        limits = SandboxEnvironmentLimits
        read = partial(self._machine.read, file, limits.MAX_READ_FILE_SIZE)
        try:
            data = await self._do(user, read)
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None) from None
        return data.decode() if text else data

    async def _do(self, user: str | None, action: Callable[[], T]) -> T:
        if user is not None:
            raise SandboxUserUnsupportedError(f"stepbox cannot act as the user {user!r}")
        if not self._is_open:
            raise SandboxUnavailableError("the sample's session is closed")
        return await self._machine.later(action)
