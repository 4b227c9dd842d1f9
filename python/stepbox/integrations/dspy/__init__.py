"""A `CodeInterpreter` for DSPy. docs/guides/frameworks.md is its manual."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput
from dspy.utils.callback import with_callbacks

from stepbox import Limits, Result, SandboxError, Session, StepError
from stepbox._host.extension import call_in_worker
from stepbox.integrations._session_factory import SessionFactory
from stepbox.integrations._signatures.functions import Tools, by_name
from stepbox.integrations.dspy._internals import FLEX_CALL, IMPORT, REBINDING

__all__ = ["StepboxInterpreter"]

# `import dspy` may take longer than the model's steps are allowed.
_IMPORT_LIMITS = Limits(timeout=120, cpu_time=None)
_PREPARE = "stepbox.integrations._dspy_worker.prepare_step"


def _instructions(session_factory: SessionFactory) -> str:
    return (
        f"{session_factory.describe(images=False)}\n\nSUBMIT and the given functions get their "
        "names back before each step, so do not keep values under those names."
    )


class StepboxInterpreter:
    """Runs the code of `dspy.RLM` or `dspy.Flex` in one session.

    The class itself is an `interpreter_factory`, and `factory` makes one with other options.
    `options` are those of `Session`, and `pool`.
    """

    execution_instructions = _instructions(SessionFactory())

    def __init__(
        self,
        *,
        tools: Tools | None = None,
        output_fields: list[dict[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        self.tools = by_name(tools)
        self.output_fields = output_fields
        self._session_factory = SessionFactory(**options)
        self._session: Session | None = None
        self._has_ended = False

    @classmethod
    def factory(cls, **options: Any) -> Callable[[], StepboxInterpreter]:
        """An `interpreter_factory` that tells the model of these options."""
        session_factory = SessionFactory(**options)
        session_factory.check()

        def make() -> StepboxInterpreter:
            return cls(**{**options, "tools": session_factory.tools})

        make.__dict__["execution_instructions"] = _instructions(session_factory)
        return make

    @with_callbacks  # type: ignore[untyped-decorator]
    def start(self) -> None:
        """Open the session, unless it is open."""
        if self._has_ended:
            raise CodeInterpreterError("This interpreter has been shut down.")
        if self._session is None:
            try:
                self._session = self._session_factory.open()
            except (SandboxError, StepError) as fault:
                self.shutdown()
                raise CodeInterpreterError(str(fault)) from fault

    @with_callbacks  # type: ignore[untyped-decorator]
    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        """Run one step: a `FinalOutput` after SUBMIT, or else the text for the model, if any."""
        if self._session is None:
            self.start()
        assert self._session is not None
        try:
            result = self._run(self._session, code, variables)
        except (TypeError, ValueError, SandboxError, StepError) as fault:
            raise CodeInterpreterError(str(fault)) from fault
        if result.error is not None:
            if result.state == "reset":
                # What DSPy had set up is lost too, and its protocol forbids a restart.
                self.shutdown()
                raise CodeInterpreterError(str(result))
            raise (SyntaxError if result.error.kind == "syntax" else CodeExecutionError)(
                str(result)
            )
        if result.is_final_answer:
            return FinalOutput(result.value)
        if FLEX_CALL in code:
            return result.value
        is_silent = result.value is None and not (result.stdout or result.stderr or result.warnings)
        return None if is_silent else str(result)

    @with_callbacks  # type: ignore[untyped-decorator]
    def shutdown(self) -> None:
        """Close the session for good."""
        session, self._session, self._has_ended = self._session, None, True
        if session is not None:
            session.close()

    def _run(self, session: Session, code: str, variables: dict[str, Any] | None) -> Result:
        if taken := {"SUBMIT", "final_answer"} & {*self.tools, *(variables or ())}:
            raise ValueError(f"{min(taken)} cannot name a tool or a variable: it ends a step")
        rebinding = REBINDING.search(code)
        # The model is told that these names are always there, so each step binds them again.
        session.set_tools({**self.tools, "final_answer": self._submit})
        call_in_worker(session, _PREPARE, rebinding[0] if rebinding else "", effect="change")
        if variables:
            session.set_variables(variables)
        limits = _IMPORT_LIMITS if code == IMPORT else None
        return session.run(REBINDING.sub("", code, count=1), limits=limits)

    def _submit(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        names = [field["name"] for field in self.output_fields or [{"name": "output"}]]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        try:
            return dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as mistake:
            raise TypeError(f"SUBMIT{signature}: {mistake}") from None

    def __enter__(self) -> StepboxInterpreter:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
