"""One namespace, and the steps that run in it."""

from __future__ import annotations

import os

from stepbox._engine.messages import Dialect, SessionSettings
from stepbox._host import after_fork  # noqa: F401
from stepbox._host.driver import Driver
from stepbox._host.jobs import jobs_setting
from stepbox._host.options import (
    check_option_names,
    content_bytes,
    input_bytes,
    named,
    named_tools,
    path_bytes,
    require_flag,
    require_rollback,
)
from stepbox._host.output import Listeners
from stepbox._host.steps import resume_step, run_step
from stepbox._host.turns import Turn, Turns
from stepbox._model.limits import Limits, require_limits
from stepbox._model.policy import DEFAULT_POLICY, Policy, Protection, absolute_path, require_policy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path
    from typing import Any

    from stepbox._engine.messages import Rollback
    from stepbox._engine.protocol import EnginePool
    from stepbox._host.checkpoints import Checkpoint
    from stepbox._host.commands import CommandLine
    from stepbox._host.options import Tools
    from stepbox._host.output import DisplayCallback, OutputCallback
    from stepbox._model.result import Result
    from stepbox._model.saving import Pending, SaveReport

_DEFAULT_LIMITS = Limits()
NOTEBOOK = Dialect(notebook=True)


class Session:
    """A Python namespace in a confined worker, in which steps run one after another.

    Any thread may use it; calls take turns. `on_output` gets (stream, text) as the code prints,
    or only the text if it takes one argument. `on_display` gets each rich output as it is shown.
    With `rollback=False` no standby is kept, and with `rollback="all"` a stopped step's changes to
    the whole workspace are undone too.
    With `notebook=True` a step may have magics, a fence or an indent, and `display` is defined.
    """

    __module__ = "stepbox"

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
        on_display: DisplayCallback | None = None,
    ) -> None:
        from stepbox._engine.local import default_pools

        policy = DEFAULT_POLICY if policy is None else require_policy(policy)
        pool = default_pools.get(policy)
        self._driver = _open(
            pool, policy, limits, workspace, rollback, on_output, notebook, on_display
        )
        _provide(self, tools, variables)

    @property
    def _turns(self) -> Turns:
        return self._driver.turns

    def run(
        self, code: str, *, limits: Limits | None = None, stdin: str | bytes | None = None
    ) -> Result:
        """Run one step. Nothing that the code does makes this raise.

        The fields given in `limits` override the session's, for this step alone. `stdin` is
        what this step reads from descriptor 0.
        """
        data = None if stdin is None else input_bytes(stdin)
        return run_step(self, self._driver, code, limits, data)

    def exec(
        self,
        command: CommandLine,
        *,
        stdin: str | bytes | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        limits: Limits | None = None,
    ) -> Result:
        """Run a line in the shell, or a list as a program, as a step that touches no variable.

        It returns when the command exits, with its `exit_code`. `cwd` is from the workspace, and
        `env` adds to the variables that the session began with. It needs `Policy(shell=True)`.
        """
        from stepbox._host.commands import run_command

        data = None if stdin is None else input_bytes(stdin)
        return run_command(self, self._driver, command, data, cwd, env, limits)

    @property
    def pending(self) -> Pending | None:
        """The call in which a tool has paused the last step, until `resume` or `run`."""
        paused = self._driver.paused
        return None if paused is None else paused.pending

    def resume(self, *, limits: Limits | None = None) -> Result:
        """Run the paused step again. Calls that had finished get their recorded results."""
        return resume_step(self, self._driver, limits)

    def save(self, path: str | os.PathLike[str]) -> SaveReport:
        """Write the variables, the files and any paused step to one file, atomically."""
        from stepbox._host.saving.save import save

        with self._turns.lock(), Turn(self._turns):
            return save(self._driver, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> Session:
        """A new session that goes on from a saved one. Tools, limits and policy are `options`.

        Raises DamagedFileError for a file that is cut short, changed or no saved session. Any
        other exception, such as a ValueError for a limit, leaves open that the file is good.
        """
        from stepbox._host.saving.load import load

        return load(cls, driver_of, path, options)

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
        paths = self._driver.engine.list_files()
        return sorted(path.decode("utf-8", "surrogateescape") for path in paths)

    def fork(self) -> Session:
        """A second session with a copy of the variables. The two share a workspace and trust."""
        with self._turns.lock(), Turn(self._turns):
            return session_around(self._driver.fork(disposable=False))

    def checkpoint(self) -> Checkpoint:
        """Keep the memory, the threads and the whole workspace as they are now, for `restore`.

        Raises ValueError if the session holds `Limits.checkpoints` of them already.
        """
        from stepbox._host.checkpoints import take

        with self._turns.lock(), Turn(self._turns):
            return take(self._driver)

    def restore(self, checkpoint: Checkpoint, /) -> list[str]:
        """Go back to any checkpoint of this session, any number of times.

        Returns the warnings for what could not come back, which the next result has too.
        """
        from stepbox._host.checkpoints import restore

        with self._turns.lock(), Turn(self._turns):
            return restore(self._driver, checkpoint)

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
        """The code's working folder. Without a shell, it is its home and temporary folder too."""
        from pathlib import Path

        return Path(self._driver.engine.workspace())

    @property
    def protections(self) -> dict[str, Protection]:
        """What confinement does for this session, by name."""
        return {each.name: each for each in self._driver.pool.protections()}

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def run(code: str, *, stdin: str | bytes | None = None, **options: Any) -> Result:
    """Run one step in a new session, made with `options`, and close it."""
    check_option_names(options)
    data = input_bytes(stdin)
    with Session(**options) as session:
        return run_step(session, driver_of(session), code, None, data, is_last=True)


def driver_of(session: Session) -> Driver:
    """The package's own way into a session, which has no public name for it."""
    return session._driver


def session_around(driver: Driver) -> Session:
    """The public constructor cannot serve, since it opens a session in a default pool."""
    session = Session.__new__(Session)
    session._driver = driver
    return session


def open_session(
    pool: EnginePool, policy: Policy, tools: Any = None, variables: Any = None, **options: Any
) -> Session:
    return _provide(session_around(_open(pool, policy, **options)), tools, variables)


def _open(
    pool: EnginePool,
    policy: Policy,
    limits: Limits | None = None,
    workspace: str | os.PathLike[str] | None = None,
    rollback: Rollback = True,
    on_output: OutputCallback | None = None,
    notebook: bool = False,
    on_display: DisplayCallback | None = None,
) -> Driver:
    rollback = require_rollback(rollback)
    dialect = NOTEBOOK if require_flag("notebook", notebook) else None
    limits = _DEFAULT_LIMITS if limits is None else require_limits(limits)
    folder = None if workspace is None else absolute_path("workspace", workspace)
    listeners = Listeners(on_output, on_display)
    engine = pool.open(SessionSettings(limits, policy, folder, rollback, jobs_setting()))
    driver = Driver(pool, engine, limits, listeners)
    driver.dialect, driver.policy = dialect, policy
    return driver


def _provide(session: Session, tools: Tools | None, variables: Mapping[str, Any] | None) -> Session:
    try:
        if tools is not None:
            session.set_tools(tools)
        if variables is not None:
            session.set_variables(variables)
    except BaseException:
        session.close()
        raise
    return session
