"""A warm interpreter that sessions are forked from."""

from __future__ import annotations

import os

from stepbox._host.options import check_option_names, check_options
from stepbox._host.session import Session, driver_of, open_session
from stepbox._model.policy import DEFAULT_POLICY, Policy, names, pool_terms, require_policy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from typing import Any

    from stepbox._engine.protocol import EnginePool
    from stepbox._host.async_session import AsyncSession
    from stepbox._host.runner import Files
    from stepbox._host.scripts import Arguments
    from stepbox._model.result import Result
    from stepbox._model.verdict import Verdict

_MAX_SPARE = 256


def _interpreter(python: str | os.PathLike[str] | None) -> str | None:
    if python is None:
        return None
    from shutil import which

    # Links stay as they are: a virtual environment is known by the path of its link.
    return os.path.abspath(which(os.fspath(python)) or python)


class Pool:
    """A template process that sessions are forked from.

    `preload` names modules to import once for all sessions, `python` another interpreter, and
    `spare` how many workers wait ready.
    """

    __module__ = "stepbox"

    def __init__(
        self,
        *,
        policy: Policy | None = None,
        preload: Iterable[str] = (),
        python: str | os.PathLike[str] | None = None,
        spare: int = 1,
    ) -> None:
        if type(spare) is not int:
            raise TypeError(f"spare must be a whole number, not {spare!r}")
        if not 0 <= spare <= _MAX_SPARE:
            raise ValueError(f"spare must be from 0 to {_MAX_SPARE}, not {spare}")
        from stepbox._engine.local import LocalPool

        policy = DEFAULT_POLICY if policy is None else require_policy(policy)
        python, preload = _interpreter(python), names("preload", preload)
        self._engines: EnginePool = LocalPool(policy, python=python, preload=preload, spare=spare)
        self._policy, self._spare = policy, spare

    @property
    def spare(self) -> int:
        """How many workers are kept ready."""
        return self._spare

    def session(self, *, policy: Policy | None = None, **options: Any) -> Session:
        """A new session, with the options of `Session`.

        Its policy may differ from the pool's in `read`, `write`, `imports`, `allow` and `deny`.
        """
        check_option_names(options)
        return open_session(self._engines, self._session_policy(policy), **options)

    def async_session(self, *, policy: Policy | None = None, **options: Any) -> AsyncSession:
        """A new `AsyncSession`, with the options of `session`."""
        from stepbox._host.async_session import async_session_around, opener

        policy = self._session_policy(policy)
        return async_session_around(opener(self.session, policy=policy, **options))

    def load(self, path: str | os.PathLike[str], **options: Any) -> Session:
        """A new session that goes on from a saved one, as `Session.load` gives."""
        from stepbox._host.saving.load import load

        return load(self.session, driver_of, path, options)

    def async_load(self, path: str | os.PathLike[str], **options: Any) -> AsyncSession:
        """The same as an `AsyncSession`."""
        from stepbox._host.async_session import async_session_around, opener

        return async_session_around(opener(self.load, path, **options))

    def _session_policy(self, policy: Policy | None) -> Policy:
        if policy is None:
            return self._policy
        require_policy(policy)
        for name, value in pool_terms(policy).items():
            if value != pool_terms(self._policy)[name]:
                raise ValueError(
                    f"a session's Policy.{name} must be the same as its pool's. Give both the "
                    "same, or make another pool."
                )
        return policy

    def run_script(
        self,
        source: str | bytes,
        *,
        stdin: str | bytes | None = None,
        args: Arguments = (),
        files: Files | None = None,
        **options: Any,
    ) -> Result:
        """Run a whole program in a new session, as `stepbox.run_script` does."""
        from stepbox._host.scripts import run_in_new_session

        return run_in_new_session(self.session, source, stdin, args, files, options)

    def judge(
        self,
        solution: str,
        cases: Iterable[Mapping[str, Any]],
        *,
        policy: Policy | None = None,
        **options: Any,
    ) -> Verdict:
        """Run a solution on its cases, as `stepbox.judge` does. Any thread may call this."""
        from stepbox._host.judging.judge import Problem

        return Problem(cases, **options).judge(self.session, self._session_policy(policy), solution)

    def map(
        self, programs: Iterable[str], *, jobs: int | None = None, **options: Any
    ) -> Iterator[Result]:
        """Run each program in a new session, `jobs` at a time, and yield the results in order.

        Programs are read as results are taken, so `programs` may be endless. `jobs` defaults to
        the number of CPUs, and `options` are those of `Session`.
        """
        from stepbox._host.programs import SessionGroup, map_programs

        check_option_names(options)
        self._session_policy(options.get("policy"))
        checked = check_options(**options)
        jobs = self._engines.cores if jobs is None else jobs
        group = SessionGroup(self.session, jobs)
        return map_programs(lambda code: group.run(code, checked), programs, jobs, group.close)

    def close(self) -> None:
        """End the pool and all its sessions."""
        self._engines.close()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def pool_around(engines: EnginePool, policy: Policy, spare: int) -> Pool:
    """The public constructor cannot serve, since it starts an engine on this machine."""
    pool = Pool.__new__(Pool)
    pool._engines, pool._policy, pool._spare = engines, policy, spare
    return pool


def engines_of(pool: Pool) -> EnginePool:
    return pool._engines


def policy_of(pool: object) -> Policy:
    """The default, for None and for a program's own stand-in for a pool."""
    return getattr(pool, "_policy", DEFAULT_POLICY)
