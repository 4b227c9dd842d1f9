"""Runs model-written Python step by step: real CPython, confined, where every step ends."""

from __future__ import annotations

__version__ = "0.1.1"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepbox import events as events
    from stepbox._host.async_session import AsyncSession as AsyncSession
    from stepbox._host.check import check as check
    from stepbox._host.checkpoints import Checkpoint as Checkpoint
    from stepbox._host.connect import connect as connect
    from stepbox._host.judging.judge import judge as judge
    from stepbox._host.observe.subscriptions import subscribe as subscribe
    from stepbox._host.pool import Pool as Pool
    from stepbox._host.scripts import run_script as run_script
    from stepbox._host.session import Session as Session
    from stepbox._host.session import run as run
    from stepbox._host.tools.calls import current_call as current_call
    from stepbox._host.tools.exposing import expose as expose
    from stepbox._model.errors import SandboxError as SandboxError
    from stepbox._model.errors import SessionLostError as SessionLostError
    from stepbox._model.errors import UnavailableError as UnavailableError
    from stepbox._model.limits import Limits as Limits
    from stepbox._model.policy import Policy as Policy
    from stepbox._model.policy import Protection as Protection
    from stepbox._model.result import Error as Error
    from stepbox._model.result import FileChange as FileChange
    from stepbox._model.result import Finding as Finding
    from stepbox._model.result import Result as Result
    from stepbox._model.result import StackFrame as StackFrame
    from stepbox._model.result import StepError as StepError
    from stepbox._model.result import ToolCall as ToolCall
    from stepbox._model.result import Usage as Usage
    from stepbox._model.saving import DamagedFileError as DamagedFileError
    from stepbox._model.saving import Pause as Pause
    from stepbox._model.saving import Pending as Pending
    from stepbox._model.saving import SaveReport as SaveReport
    from stepbox._model.verdict import CaseResult as CaseResult
    from stepbox._model.verdict import TestResult as TestResult
    from stepbox._model.verdict import Verdict as Verdict
    from stepbox._values.opaque import Opaque as Opaque
    from stepbox._values.record import Record as Record

# Loaded on first use: workers import this package too, and must not pay for the host's half.
_HOMES = {
    "_host.async_session": "AsyncSession",
    "_host.check": "check",
    "_host.checkpoints": "Checkpoint",
    "_host.connect": "connect",
    "_host.judging.judge": "judge",
    "_host.observe.subscriptions": "subscribe",
    "_host.pool": "Pool",
    "_host.scripts": "run_script",
    "_host.session": "Session run",
    "_host.tools.calls": "current_call",
    "_host.tools.exposing": "expose",
    "_model.errors": "SandboxError SessionLostError UnavailableError",
    "_model.limits": "Limits",
    "_model.policy": "Policy Protection",
    "_model.result": "Error FileChange Finding Result StackFrame StepError ToolCall Usage",
    "_model.saving": "DamagedFileError Pause Pending SaveReport",
    "_model.verdict": "CaseResult TestResult Verdict",
    "_values.opaque": "Opaque",
    "_values.record": "Record",
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _HOMES.values() for name in names.split())

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names.split():
                value = getattr(__import__(f"stepbox.{module}", fromlist=[name]), name)
                globals()[name] = value
                return value
        if name == "events":
            return __import__("stepbox.events", fromlist=["Event"])
        raise AttributeError(f"module 'stepbox' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
