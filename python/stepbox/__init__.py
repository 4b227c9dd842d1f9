"""Runs model-written Python step by step: real CPython, confined, where every step ends."""

from __future__ import annotations

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepbox import events as events
    from stepbox._host.async_session import AsyncSession
    from stepbox._host.check import check
    from stepbox._host.connect import connect
    from stepbox._host.judging.judge import judge
    from stepbox._host.observe.subscriptions import subscribe
    from stepbox._host.pool import Pool
    from stepbox._host.scripts import run_script
    from stepbox._host.session import Session, run
    from stepbox._host.tools.exposing import expose
    from stepbox._model.errors import SandboxError
    from stepbox._model.limits import Limits
    from stepbox._model.policy import Policy, Protection
    from stepbox._model.result import (
        Error,
        FileChange,
        Finding,
        Result,
        StackFrame,
        StepError,
        ToolCall,
        Usage,
    )
    from stepbox._model.saving import Pause, Pending, SaveReport
    from stepbox._model.verdict import CaseResult, Verdict
    from stepbox._values.opaque import Opaque
    from stepbox._values.record import Record

__all__ = [
    "AsyncSession",
    "CaseResult",
    "Error",
    "FileChange",
    "Finding",
    "Limits",
    "Opaque",
    "Pause",
    "Pending",
    "Policy",
    "Pool",
    "Protection",
    "Record",
    "Result",
    "SandboxError",
    "SaveReport",
    "Session",
    "StackFrame",
    "StepError",
    "ToolCall",
    "Usage",
    "Verdict",
    "check",
    "connect",
    "expose",
    "judge",
    "run",
    "run_script",
    "subscribe",
]

# Loaded on first use: workers import this package too, and must not pay for the host's half.
_HOMES = {
    "_host.async_session": ("AsyncSession",),
    "_host.check": ("check",),
    "_host.connect": ("connect",),
    "_host.judging.judge": ("judge",),
    "_model.verdict": ("CaseResult", "Verdict"),
    "_model.errors": ("SandboxError",),
    "_model.limits": ("Limits",),
    "_host.observe.subscriptions": ("subscribe",),
    "_model.policy": ("Policy", "Protection"),
    "_host.pool": ("Pool",),
    "_model.result": (
        "Error",
        "FileChange",
        "Finding",
        "Result",
        "StackFrame",
        "StepError",
        "ToolCall",
        "Usage",
    ),
    "_model.saving": ("Pause", "Pending", "SaveReport"),
    "_host.scripts": ("run_script",),
    "_host.session": ("Session", "run"),
    "_host.tools.exposing": ("expose",),
    "_values.opaque": ("Opaque",),
    "_values.record": ("Record",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = getattr(__import__(f"stepbox.{module}", fromlist=[name]), name)
                globals()[name] = value
                return value
        if name == "events":
            return __import__("stepbox.events", fromlist=["Event"])
        raise AttributeError(f"module 'stepbox' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
