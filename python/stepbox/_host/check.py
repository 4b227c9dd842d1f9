"""The check before running, by itself."""

from __future__ import annotations

from stepbox._engine.messages import CheckRequest
from stepbox._host.options import source_bytes
from stepbox._host.session import Session, driver_of
from stepbox._host.turns import Turn
from stepbox._model.limits import Limits
from stepbox._model.policy import Policy
from stepbox._model.result import Finding


def check(
    code: str, *, policy: Policy | None = None, limits: Limits | None = None
) -> list[Finding]:
    """What is wrong with `code`, as far as can be seen without running it."""
    source = source_bytes(code)
    with Session(policy=policy, limits=limits, rollback=False) as session:
        return findings_in(session, source)


def findings_in(session: Session, source: bytes) -> list[Finding]:
    """The check under a session's policy and limits. It does not look at the variables."""
    driver = driver_of(session)
    with driver.turns.lock(), Turn(driver.turns):
        return driver.ask(CheckRequest(source)).findings
