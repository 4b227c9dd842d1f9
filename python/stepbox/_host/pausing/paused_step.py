"""A step that waits to run again."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from stepbox._engine.messages import Dialect, StepRequest
from stepbox._host.options import source_bytes
from stepbox._host.pausing.digests import digest_of
from stepbox._host.pausing.recorded_values import Numbering, SessionValues
from stepbox._host.tools.calls import Call, id_of
from stepbox._model.limits import Limits, overlay, require_limits
from stepbox._model.saving import Pending

_MOST_LISTED = 10


@dataclass
class PausedStep:
    pending: Pending
    stdin: bytes | None
    calls: list[Call]
    """Of all the step's runs, which add to this very list: resuming twice repeats no call."""
    streamed: dict[str, tuple[int, str]]
    """For each stream, how much on_output has had, and that text if it is known."""
    warnings: list[str]
    """They go into the result that ends the step: a model need never see the paused one."""
    wall_time: float
    limits: Limits | None = None
    handles: list[int] = field(default_factory=list)
    """The handles in the recorded answers."""
    numbering: Numbering = field(default_factory=Numbering)

    @property
    def pending_call(self) -> Call:
        return next(call for call in self.calls if call.id == self.pending.id)

    def settle(self, session: SessionValues) -> None:
        """Gives the calls what they need to be known again."""
        self.numbering.adopt_variables(session)
        for call in self.calls:
            if call.arguments is not None:
                call.digest = digest_of(call.name, call.arguments, session, self.numbering)
                call.arguments = None
            if call.state == "paused":
                id_of(call)

    def request(
        self, session: Limits, given: Limits | None, dialect: Dialect | None
    ) -> StepRequest:
        limits = self.limits or session
        if given is not None:
            limits = overlay(limits, require_limits(given))
        source = source_bytes(self.pending.code)
        return StepRequest(source, limits, dialect=dialect, stdin=self.stdin)

    def warnings_if_dropped(self) -> list[str]:
        pending = self.pending_call
        fate = {"paused": "was not made", "answered": "had been made already"}.get(
            pending.state, "may have been made, and so may the calls after it"
        )
        link = "so" if pending.state == "paused" else "but"
        text = f"The paused step was dropped, {link} its call of {pending.name} {fate}."
        others = (call for call in self.calls if call is not pending)
        return [*self.warnings, text + already_made(others)]


def listed(names: Iterable[str]) -> str:
    counts = Counter(names)
    shown = [name if n == 1 else f"{name} ({n:,} times)" for name, n in counts.items()]
    return ", ".join(shown[:_MOST_LISTED]) + (", and others" if shown[_MOST_LISTED:] else "")


def already_made(calls: Iterable[Call]) -> str:
    made = listed(call.name for call in calls if call.state in ("answered", "running"))
    return made and f" These calls had been made, and are not undone: {made}."
