"""The thread that takes one client's requests through its engine."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from stepbox._engine import messages
from stepbox._engine.remote.records import EVENTS, describe_fault
from stepbox._host.saving.worker_calls import AMPLE, SAVING, relaxed, with_room_for_pickle
from stepbox._model.ceilings import Ceilings
from stepbox._server.service import Service
from stepbox._server.sessions import HeldSession

if TYPE_CHECKING:
    from stepbox._engine.messages import Encoded, Event, Request


def _kept_sizes(request: Request) -> dict[str, int]:
    """What the engine keeps of a request, to set up a new worker."""
    if isinstance(request, messages.SetVariablesRequest):
        return {name: len(value) for name, value in request.values.items()}
    if isinstance(request, messages.CallRequest) and request.effect == "setup":
        return {f"<{request.key}>": len(request.function) + len(request.arguments)}
    return {}


@cache
def _for_saving(ceilings: Ceilings) -> Ceilings:
    """Saving and loading get the room and the time that they have in a local session."""
    limits = relaxed(with_room_for_pickle(ceilings.limits), AMPLE)
    return Ceilings(limits, ceilings.policy)


class RequestRunner:
    """Its methods are for the event loop, and do not block.

    `send` blocks while the client is slow to read, which slows only its own step. `on_done` is
    called just before the reply that ends a request.
    """

    def __init__(
        self,
        service: Service,
        session: HeldSession,
        send: Callable[[str, int, object], None],
        on_done: Callable[[], None],
    ) -> None:
        self._service, self._session, self._engine = service, session, session.engine
        self._send, self._on_done = send, on_done
        # ("start", number, request), ("next",), ("abandon", call) or ("end",).
        self._orders: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._number = 0
        self._is_held = self.has_lost_client = False
        self._open_tickets: set[int] = set()
        self.thread = threading.Thread(target=self._serve, name="stepbox-client", daemon=True)
        self.thread.start()

    def start(self, number: int, request: Request) -> None:
        self._number = number
        self._orders.put(("start", number, request))

    def go_on(self) -> None:
        if self._is_held:
            self._is_held = False
            self._orders.put(("next",))

    def reply(self, ticket: int, body: Encoded, error: str | None) -> None:
        # The engine would keep any number of answers to calls that were never made.
        if ticket in self._open_tickets:
            self._open_tickets.discard(ticket)
            self._engine.reply(ticket, body, error)

    def abandon(self, call: int) -> None:
        self._engine.cancel(self._number)
        self._orders.put(("abandon", call))

    def end(self) -> None:
        self._orders.put(("end",))

    def backlog(self) -> int:
        return self._orders.qsize()

    def _serve(self) -> None:
        order = self._orders.get()
        while order[0] != "end":
            following = None
            if order[0] == "start":
                following = self._run(order[1], order[2])
            elif order[0] == "abandon":
                self._send("return", order[1], None)
            order = following or self._orders.get()
            del following

    def _run(self, number: int, request: Request) -> tuple[Any, ...] | None:
        """Returns an order that came while a tool's call held the step, and is still to be done."""
        following = None
        try:
            lowered = self._admit(request)
            event: Event = self._engine.start(number, request)
            while not isinstance(event, messages.Outcome):
                if event is not None and following is None:
                    following = self._pass_on(event)
                if following is not None and following[0] == "abandon":
                    self._finish("return", following[1], self._engine.abandon())
                    return None
                event = self._engine.next()
        except Exception as fault:
            self._engine.abandon()
            self._finish("raise", EVENTS, describe_fault(fault))
            return following
        _mention_ceiling(event, lowered)
        if self.has_lost_client and isinstance(request, messages.StepRequest):
            self._engine.mark_unseen(event.step, event.result.state)
        self._finish("return", EVENTS, event)
        if isinstance(request, messages.StepRequest):
            self._service.metrics.count_step("session", event.result)
        return following

    def _admit(self, request: Any) -> dict[str, float]:
        """Bring `request` within the ceilings."""
        if isinstance(request, messages.StepRequest):  # A client may still fetch and save.
            self._service.require_serving()
        if not isinstance(getattr(request, "stdin", None), bytes | None):
            # The engine would take a number for one of the server's own descriptors.
            raise TypeError("stdin must be bytes")
        ceilings = self._service.ceilings
        if isinstance(request, messages.CallRequest) and request.function.startswith(SAVING):
            ceilings = _for_saving(ceilings)
        lowered: dict[str, float] = {}
        if hasattr(request, "limits"):
            request.limits, lowered = ceilings.lower(request.limits)
        if getattr(request, "excludes_cpu_wait", False):
            request.limits = ceilings.for_judging(request.limits)
        dialect = getattr(request, "dialect", None)
        if dialect is not None and dialect.imports is not None:
            dialect.imports = ceilings.narrow_imports(dialect.imports)
        if sizes := _kept_sizes(request):
            self._session.setup.charge(sizes)
        return lowered

    def _pass_on(
        self, event: messages.ToolRequest | messages.Output | messages.Display
    ) -> tuple[Any, ...] | None:
        holds = False
        if isinstance(event, messages.ToolRequest):
            self._open_tickets.add(event.ticket)
            holds = self._is_held = not event.detached
        self._send("return", EVENTS, event)
        if holds and (order := self._orders.get())[0] != "next":
            self._is_held = False
            return order
        return None

    def _finish(self, kind: str, number: int, content: object) -> None:
        self._on_done()
        self._send(kind, number, content)


def _mention_ceiling(outcome: messages.Outcome, lowered: dict[str, float]) -> None:
    result = outcome.result
    reached = {limit for _, _, limit in result._coded_warnings}
    reached |= {"tool_timeout" for call in result.tool_calls if call._ending == "timed_out"}
    reached.add(result.error.limit if result.error else None)
    for name, top in lowered.items():
        if name in reached:
            result.warnings.append(f"The server allows no Limits.{name} above {top:,.10g}.")
