"""One namespace, and the steps that run in it."""

from __future__ import annotations

import os

from stepbox._engine.messages import Dialect, Script, SessionSettings, StepRequest
from stepbox._host import after_fork  # noqa: F401
from stepbox._host.driver import Driver
from stepbox._host.files import content_bytes, path_bytes, path_text
from stepbox._host.jobs import jobs_at_once
from stepbox._host.observe.watch import StepWatch
from stepbox._host.options import (
    check_option_names,
    input_bytes,
    named,
    named_tools,
    require_flag,
    require_rollback,
    source_bytes,
)
from stepbox._host.output import adapt
from stepbox._host.turns import Turn
from stepbox._model.limits import Limits, overlay, require_limits
from stepbox._model.policy import DEFAULT_POLICY, Policy, Protection, absolute_path, require_policy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from pathlib import Path
    from typing import Any, BinaryIO

    from stepbox._engine.messages import Rollback
    from stepbox._engine.protocol import EnginePool
    from stepbox._host.options import Tools
    from stepbox._host.output import OutputCallback
    from stepbox._model.result import Result
    from stepbox._model.saving import Pending, SaveReport

_DEFAULT_LIMITS = Limits()
_NOTEBOOK = Dialect(notebook=True)


class Session:
    """A Python namespace in a confined worker, in which steps run one after another.

    Any thread may use it; calls take turns. `on_output` gets (stream, text) as the code prints,
    or only the text if it takes one argument. With `rollback=False` no checkpoints are taken,
    and with `rollback="all"` a stopped step's changes to the whole workspace are undone too.
    With `notebook=True` a step may have magics, a fence or an indent, and `display` is defined.
    """

    __module__ = "stepbox"
    # A framework's conventions, which go into each step's request.
    _dialect: Dialect | None = None

    def __init__(
        self,
        *,
        tools: Tools | None = None,
        variables: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
        policy: Policy | None = None,
        workspace: str | os.PathLike[str] | None = None,
        rollback: Rollback = True,
        on_output: OutputCallback | None = None,
        notebook: bool = False,
    ) -> None:
        from stepbox._engine.local import default_pools

        policy = DEFAULT_POLICY if policy is None else require_policy(policy)
        self._open(
            default_pools.get(policy),
            policy,
            tools=tools,
            variables=variables,
            limits=limits,
            workspace=workspace,
            rollback=rollback,
            on_output=on_output,
            notebook=notebook,
        )

    def _open(
        self,
        pool: EnginePool,
        policy: Policy,
        *,
        tools: Tools | None = None,
        variables: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
        workspace: str | os.PathLike[str] | None = None,
        rollback: Rollback = True,
        on_output: OutputCallback | None = None,
        notebook: bool = False,
    ) -> None:
        rollback = require_rollback(rollback)
        self._dialect = _NOTEBOOK if require_flag("notebook", notebook) else None
        limits = _DEFAULT_LIMITS if limits is None else require_limits(limits)
        folder = None if workspace is None else absolute_path("workspace", workspace)
        listener = adapt(on_output)
        engine = pool.open(SessionSettings(limits, policy, folder, rollback, jobs_at_once.get()))
        self._attach(pool, Driver(engine, pool.codec, limits, listener))
        try:
            if tools is not None:
                self.set_tools(tools)
            if variables is not None:
                self.set_variables(variables)
        except BaseException:
            self.close()
            raise

    def _attach(self, pool: EnginePool, driver: Driver) -> None:
        self._driver: Driver = driver
        self._pool, self._turns = pool, driver.turns
        self._id = os.urandom(6).hex()

    def run(
        self, code: str, *, limits: Limits | None = None, stdin: str | bytes | None = None
    ) -> Result:
        """Run one step. Nothing that the code does makes this raise.

        The fields given in `limits` override the session's, for this step alone. `stdin` is
        what this step reads from descriptor 0.
        """
        return self._run(code, limits, stdin=None if stdin is None else input_bytes(stdin))

    def _run_script(
        self,
        source: str | bytes,
        *,
        stdin: str | bytes | None = None,
        args: Sequence[str] = (),
        limits: Limits | None = None,
        is_judged: bool = False,
        is_last: bool = False,
    ) -> Result:
        """The script ends the worker. Unless it `is_last`, the variables are then as before."""
        return self._run(
            source,
            limits,
            stdin=input_bytes(stdin),
            script=Script(args=args),
            is_judged=is_judged,
            is_last=is_last,
        )

    def _run(
        self,
        code: str | bytes,
        override: Limits | None = None,
        *,
        is_last: bool = False,
        stdin: bytes | BinaryIO | None = None,
        script: Script | None = None,
        is_judged: bool = False,
    ) -> Result:
        source = code if script and isinstance(code, bytes) else source_bytes(code)
        text = code if isinstance(code, str) else code.decode(errors="replace")
        driver = self._driver
        limits = driver.limits
        if override is not None:
            limits = overlay(limits, require_limits(override))
        request = StepRequest(
            source,
            limits,
            driver.on_output is not None,
            is_last,
            self._dialect,
            stdin,
            script,
            stops_at_output_limit=is_judged,
            excludes_cpu_wait=is_judged,
        )
        with (
            self._turns.lock(),
            Turn(self._turns),
            StepWatch((self, self._id, driver.steps + 1, text, limits)) as watch,
        ):
            return watch.ended(driver.run_step(request))

    @property
    def pending(self) -> Pending | None:
        """The call in which a tool has paused the last step, until `resume` or `run`."""
        paused = self._driver.paused
        return None if paused is None else paused.pending

    def resume(self, *, limits: Limits | None = None) -> Result:
        """Run the paused step again. Calls that had finished get their recorded results."""
        driver = self._driver
        with self._turns.lock(), Turn(self._turns):
            if (paused := driver.paused) is None:
                raise ValueError("the session has no paused step to resume")
            request = paused.request(
                driver.limits, limits, driver.on_output is not None, self._dialect
            )
            facts = (self, self._id, driver.steps + 1, paused.pending.code, request.limits)
            with StepWatch(facts) as watch:
                return watch.ended(driver.run_step(request, resumes=True))

    def save(self, path: str | os.PathLike[str]) -> SaveReport:
        """Write the variables, the files and any paused step to one file, atomically."""
        from stepbox._host.saving.save import save

        with self._turns.lock(), Turn(self._turns):
            return save(self._driver, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> Session:
        """A new session that goes on from a saved one. Tools, limits and policy are `options`.

        Raises ValueError for a file that is cut short, changed, forged or of a newer format.
        """
        from stepbox._host.saving.load import load

        return load(cls, path, options)

    def set_variables(self, mapping: Mapping[str, Any], /) -> None:
        """Copy values into the session, beside its other variables."""
        values = named("variable", mapping)
        if "final_answer" in values:
            raise ValueError("final_answer cannot be a variable: it is how a step ends")
        with self._turns.lock(), Turn(self._turns):
            self._driver.set_variables(values)

    def get_variable(self, name: str, /) -> Any:
        """A copy of a variable's value. KeyError if there is none."""
        if not isinstance(name, str):
            raise TypeError(f"a variable's name must be a str, not {name!r}")
        with self._turns.lock(), Turn(self._turns):
            return self._driver.get_variable(name)

    def set_tools(self, mapping: Tools, /) -> None:
        """Replace the session's tools."""
        tools = named_tools(mapping)
        with self._turns.lock(), Turn(self._turns):
            self._driver.set_tools(tools)

    def write_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        """Make or replace a file in the workspace, and its parent folders. A str goes as UTF-8.

        File calls are no steps, and take no turn: a tool or another thread may make them.
        """
        self._driver.engine.write_file(path_bytes(path), content_bytes(data))

    def read_file(self, path: str | os.PathLike[str]) -> bytes:
        """A file of the workspace, of up to `Limits.value_size`. No link leads this outside."""
        return self._driver.engine.read_file(path_bytes(path))

    def list_files(self) -> list[str]:
        """The relative paths of the workspace's regular files, sorted, without caches."""
        return sorted(map(path_text, self._driver.engine.list_files()))

    def fork(self) -> Session:
        """A second session with a copy of the variables. The two share a workspace and trust."""
        return self._fork(disposable=False)

    def _fork(self, *, disposable: bool) -> Session:
        child = Session.__new__(Session)
        child._dialect = self._dialect
        with self._turns.lock(), Turn(self._turns):
            child._attach(self._pool, self._driver.fork(disposable))
        return child

    def cancel(self) -> None:
        """Stop the step that is running, if any. Safe from any thread."""
        self._driver.cancel()

    def reset(self) -> None:
        """Start again with only the host's variables and tools. The workspace keeps its files."""
        with self._turns.lock(), Turn(self._turns):
            self._driver.reset()

    def close(self) -> None:
        """End the session's processes, and remove its workspace if that is private."""
        self._driver.close()

    @property
    def workspace(self) -> Path:
        """The code's working, home and temporary folder."""
        from pathlib import Path

        return Path(self._driver.engine.workspace())

    @property
    def protections(self) -> dict[str, Protection]:
        """What confinement does for this session, by name."""
        return {each.name: each for each in self._pool.protections()}

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def run(code: str, *, stdin: str | bytes | None = None, **options: Any) -> Result:
    """Run one step in a new session, made with `options`, and close it."""
    check_option_names(options)
    data = input_bytes(stdin)
    with Session(**options) as session:
        return session._run(code, stdin=data, is_last=True)
