"""Pydantic AI's workspaces, each a named session. See docs/guides/shell.md."""

from __future__ import annotations

import math
import posixpath
import re
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceBackend,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from stepbox import Limits, Pool, SessionLostError
from stepbox._host.extension import Cancellation, cancellable, has_name, steps_of
from stepbox.integrations._machine import Ending, Machine, in_thread, shell_options

T = TypeVar("T")

_PROVIDER = "stepbox"
# A ref may come from a client's history, and must not name the pool's other sessions.
_NAME = re.compile("workspace-[0-9a-f]{32}")
_USUAL = Limits(timeout=None, output=10 << 20)
_GONE = "the workspace has been deleted, has expired or was lost"


@dataclass
class _Hold:
    """Calls that overlap share one attachment, since a name has one holder at a time."""

    users: int = 0
    machine: Machine | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class StepboxWorkspace(AbstractCapability[Any]):
    """Gives each run a workspace with a shell, or the one that its ref names.

    They are named sessions of `pool`, which must have a shell, or else of a pool of its own.
    `options` are those of `Session`.
    """

    def __init__(self, *, pool: Pool | None = None, **options: Any) -> None:
        super().__init__()
        self._options, self._owns_pool = shell_options(pool, options), pool is None
        self._pool = Pool(policy=self._options["policy"]) if pool is None else pool
        self._holds: dict[str, _Hold] = {}
        self._lock = threading.Lock()

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> WorkspaceBackend | None:
        return self.backend(ref) if ref is None or ref.provider == _PROVIDER else None

    def backend(self, ref: WorkspaceRef | None = None) -> WorkspaceBackend:
        """A workspace for use outside a run. Without `ref`, its first call makes a new one."""
        return _Backend(self, ref)

    def delete(self, ref: WorkspaceRef) -> None:
        """End the workspace, with its commands and its files, if there is one."""
        if _is_ours(ref):
            self._pool.delete(ref.id)

    def close(self) -> None:
        """End every workspace, unless they belong to a pool that was given."""
        if self._owns_pool:
            self._pool.close()

    def _create(self) -> WorkspaceRef:
        name = f"workspace-{uuid.uuid4().hex}"
        with self._pool.attach(name, **self._options) as session:
            # By this step it is told from the empty session that takes the place of a lost one.
            session.exec("")
        return WorkspaceRef(provider=_PROVIDER, id=name)

    def _attach(self, ref: WorkspaceRef) -> Machine:
        if _is_ours(ref) and has_name(self._pool, ref.id):
            session = self._pool.attach(ref.id, **self._options)
            if steps_of(session) > 0:
                return Machine(session)
            session.close()
            self.delete(ref)
        raise WorkspaceUnavailableError(_GONE)

    @contextmanager
    def _held(self, ref: WorkspaceRef) -> Iterator[Machine]:
        with self._lock:
            hold = self._holds.setdefault(ref.id, _Hold())
            hold.users += 1
        try:
            with hold.lock:
                machine = hold.machine = hold.machine or self._attach(ref)
            yield machine
        except SessionLostError as loss:
            raise WorkspaceUnavailableError(_GONE) from loss
        finally:
            with self._lock:
                hold.users -= 1
                if is_last := hold.users == 0:
                    del self._holds[ref.id]
            if is_last and hold.machine is not None:
                hold.machine.session.close()


def _is_ours(ref: WorkspaceRef) -> bool:
    return ref.provider == _PROVIDER and _NAME.fullmatch(ref.id) is not None


def _entry(path: str, size: int | None) -> FileEntry:
    is_dir, name = size == -1, posixpath.basename(path)
    return FileEntry(name=name, path=path, is_dir=is_dir, size=None if is_dir else size)


class _Backend:
    def __init__(self, owner: StepboxWorkspace, ref: WorkspaceRef | None) -> None:
        self._owner, self._ref, self._creating = owner, ref, threading.Lock()

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._ref

    async def _do(self, action: Callable[[Machine], T]) -> T:
        def work(cancellation: Cancellation) -> T:
            with self._creating:
                ref = self._ref = self._ref or self._owner._create()
            with self._owner._held(ref) as machine:
                return cancellable(machine.session, cancellation, lambda: action(machine))

        return await in_thread(work)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a command is a string with shell=True, or else a sequence")
        if timeout is not None and not (
            isinstance(timeout, int | float) and 0 < timeout < math.inf
        ):
            raise ValueError("timeout must be a positive finite number or None")

        def run(machine: Machine) -> Ending:
            ending = machine.run(command, _USUAL, timeout, env=env)
            if ending.kind == "cancelled":
                machine.exists(".")  # Raises if that was the session's end.
            return ending

        ending = await self._do(run)
        out, err = ending.stdout, ending.stderr
        if ending.kind == "timeout":
            raise WorkspaceTimeoutError(ending.message, stdout=out, stderr=err)
        if (limit := ending.cut_at) is not None:
            message, start = f"The command printed more than {limit:,} characters.", limit // 4
            raise WorkspaceOutputLimitError(
                message, limit=limit, stdout=out[:start], stderr=err[:start]
            )
        return CommandResult(exit_code=ending.status, stdout=out, stderr=ending.explained_stderr)

    async def working_dir(self) -> str:
        return await self.realpath(".")

    async def realpath(self, path: str) -> str:
        return await self._do(lambda machine: machine.resolve(path))

    async def read_bytes(self, path: str) -> bytes:
        return await self._do(lambda machine: machine.read(path))

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._do(lambda machine: machine.write(path, data))

    async def stat(self, path: str) -> FileEntry:
        return _entry(path, await self._do(lambda machine: machine.size(path)))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        sizes = await self._do(lambda machine: machine.list(path))
        return [_entry(posixpath.join(path, name), size) for name, size in sizes.items()]

    async def make_dir(self, path: str) -> None:
        await self._do(lambda machine: machine.make_folder(path))

    async def remove(self, path: str) -> None:
        await self._do(lambda machine: machine.remove(path))

    async def exists(self, path: str) -> bool:
        return await self._do(lambda machine: machine.exists(path))
