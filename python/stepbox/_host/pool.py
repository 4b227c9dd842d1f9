"""A warm interpreter that sessions are forked from."""

from __future__ import annotations

import _thread
import os

from stepbox._host.options import (
    check_option_names,
    check_options,
    require_count,
    require_period,
    require_wait,
)
from stepbox._host.session import Session, driver_of, open_session
from stepbox._model.limits import Limits
from stepbox._model.policy import DEFAULT_POLICY, Policy, names, pool_terms, require_policy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping
    from typing import Any

    from stepbox._engine.protocol import EnginePool, Names
    from stepbox._host.async_session import AsyncSession
    from stepbox._host.runner import Files
    from stepbox._host.scripts import Arguments
    from stepbox._model.ceilings import Ceilings
    from stepbox._model.result import Result
    from stepbox._model.verdict import Verdict

_MAX_SPARE = 256
IDLE_TIMEOUT, MAX_NAMED, STORE_SIZE, WAIT = 1800.0, 64, "10GiB", 10.0


def _interpreter(python: str | os.PathLike[str] | None) -> str | None:
    if python is None:
        return None
    from shutil import which

    # Links stay as they are: a virtual environment is known by the path of its link.
    return os.path.abspath(which(os.fspath(python)) or python)


def _store_size(size: int | str | None) -> int | None:
    try:
        return Limits(memory=size).memory
    except (TypeError, ValueError) as fault:
        raise type(fault)(f'store_size must be a size such as "10GiB", not {size!r}') from None


class Pool:
    """A template process that sessions are forked from.

    `preload` names modules to import once for all sessions, `python` another interpreter, and
    `spare` how many workers wait ready.

    The rest are for named sessions. Up to `max_named` are live, each until it has been idle for
    `idle_timeout` seconds. They are then saved in the folder `store`, which takes no new name once
    it has passed `store_size`, and drops a session that is unused for `store_expiry` seconds.
    """

    __module__ = "stepbox"

    def __init__(
        self,
        *,
        policy: Policy | None = None,
        preload: Iterable[str] = (),
        python: str | os.PathLike[str] | None = None,
        spare: int = 1,
        store: str | os.PathLike[str] | None = None,
        store_size: int | str | None = STORE_SIZE,
        store_expiry: float | None = None,
        idle_timeout: float | None = IDLE_TIMEOUT,
        max_named: int = MAX_NAMED,
    ) -> None:
        if type(spare) is not int:
            raise TypeError(f"spare must be a whole number, not {spare!r}")
        if not 0 <= spare <= _MAX_SPARE:
            raise ValueError(f"spare must be from 0 to {_MAX_SPARE}, not {spare}")
        from stepbox._engine.local import LocalPool

        policy = DEFAULT_POLICY if policy is None else require_policy(policy)
        python, preload = _interpreter(python), names("preload", preload)
        bounds = _store_size(store_size), require_period("store_expiry", store_expiry)
        terms = require_period("idle_timeout", idle_timeout), require_count("max_named", max_named)
        folder = None
        if store is not None:
            from stepbox._host.named.store import Store

            folder = Store(store, *bounds)

        def make_names() -> Names:
            from stepbox._host.named.registry import Registry

            return Registry(folder, *terms)

        engines = LocalPool(policy, python=python, preload=preload, spare=spare)
        self._adopt(engines, policy, spare, make_names, None)
        if folder is not None:
            names_of(self)

    def _adopt(
        self,
        engines: EnginePool,
        policy: Policy,
        spare: int,
        make_names: Callable[[], Names],
        ceilings: Ceilings | None,
    ) -> None:
        self._engines, self._policy, self._spare, self._ceilings = engines, policy, spare, ceilings
        self._make_names, self._making_names = make_names, _thread.allocate_lock()
        self._names: Names | None = None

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

    def attach(self, name: str, *, wait: float = WAIT, **options: Any) -> Session:
        """The session of that name: the live one, or else the stored one, or else a new one.

        `options` are those of `session`, and its tools and callbacks are this caller's. `close`
        lets go of it. If another caller holds it for `wait` seconds, this raises UnavailableError.
        """
        from functools import partial

        from stepbox._host.named.attached import attach
        from stepbox._host.named.store import key_of_name

        key, names, wait = key_of_name(name), names_of(self), require_wait(wait)
        self._session_policy(options.get("policy"))
        return attach(partial(names.attach, key, self.session), options, wait)

    def async_attach(self, name: str, *, wait: float = WAIT, **options: Any) -> AsyncSession:
        """The same as an `AsyncSession`."""
        from functools import partial

        from stepbox._host.async_session import async_session_around, opener

        return async_session_around(opener(partial(self.attach, wait=wait), name, **options))

    def delete(self, name: str, *, wait: float = WAIT) -> None:
        """End the session of that name, if there is one, and remove it from the store."""
        from stepbox._host.named.store import key_of_name

        names_of(self).delete(key_of_name(name), require_wait(wait))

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
        """End the pool and all its sessions. Named ones are saved, or stay on their server."""
        try:
            if self._names is not None:
                self._names.close()
        finally:
            self._engines.close()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def pool_around(
    engines: EnginePool, ceilings: Ceilings, spare: int, make_names: Callable[[], Names]
) -> Pool:
    """The public constructor cannot serve, since it starts an engine on this machine."""
    pool = Pool.__new__(Pool)
    pool._adopt(engines, ceilings.policy, spare, make_names, ceilings)
    return pool


def engines_of(pool: Pool) -> EnginePool:
    return pool._engines


def names_of(pool: Pool) -> Names:
    """Made on first use, since most programs name no session."""
    with pool._making_names:
        if pool._names is None:
            pool._names = pool._make_names()
        return pool._names


def ceilings_of(pool: object) -> Ceilings | None:
    """Only a server's pool has them."""
    return getattr(pool, "_ceilings", None)


def policy_of(pool: object) -> Policy:
    """The default, for None and for a program's own stand-in for a pool."""
    return getattr(pool, "_policy", DEFAULT_POLICY)
