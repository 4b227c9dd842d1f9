"""Makes the calls that a session's code asks for."""

from __future__ import annotations

from time import monotonic
from types import CoroutineType

from stepbox._engine.messages import RETURNED_LATE
from stepbox._host.observe.watch import watch_call
from stepbox._host.tools.calls import Making
from stepbox._host.tools.coroutines import is_async
from stepbox._host.tools.journal import Journal
from stepbox._host.tools.namespaces import Namespace
from stepbox._model.saving import Pause

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Awaitable, Callable
    from typing import Any, TypeAlias

    from stepbox._engine.messages import Encoded, Event, Outcome, ToolRequest
    from stepbox._engine.protocol import Codec, Engine
    from stepbox._host.tools.background import Background
    from stepbox._host.tools.calls import Call
    from stepbox._host.values.converter import HostConverter
    from stepbox._model.limits import Limits

    # A tool's value and None, or the description of its exception and a line for the record.
    Answer: TypeAlias = tuple[Encoded, str | None]

_UNBOUNDED = 2**64 - 1


def _exit_arguments(failure: object) -> tuple[object, object, None]:
    if type(failure) is not str:
        return None, None, None
    return RuntimeError, RuntimeError(f"the code raised {failure[:100]}"), None


class Toolbox:
    """One session's tools, and the methods of its exposed objects."""

    def __init__(self, engine: Engine, codec: Codec, converter: HostConverter) -> None:
        self.engine, self._encode, self._decode = engine, codec.encode, codec.decode
        self._results: HostConverter | None = None  # Most programs call no tool.
        self._converter = converter
        self.journal = Journal(engine, 0)
        self.journal.end()
        self._handles = converter.handles
        self._background: Background | None = None
        # What a tool named final_answer has returned in this step. It never leaves the host.
        self._answers: list[object] = []
        self._times_cancelled = 0
        self.replace({})

    def describe(self, tools: dict[str, Callable[..., Any]]) -> dict[str, Encoded]:
        """What stepbox._guest.tools.install gets for each tool."""
        if not tools:
            return {}
        from stepbox._host.tools.describing import describe

        return {name: self._encode_description(describe(tool)) for name, tool in tools.items()}

    def _encode_description(self, description: dict[str, object]) -> Encoded:
        try:
            return self._encode(description, self._converter)
        except TypeError:  # The tool is of use even if a class in its signature cannot be sent.
            return self._encode(description | {"classes": []}, self._converter)

    def replace(self, tools: dict[str, Callable[..., Any]]) -> None:
        self.tools = tools
        self._targets = {name: (tool, is_async(tool)) for name, tool in tools.items()}

    def begin_step(self, journal: Journal) -> None:
        self._answers, self.journal = [], journal
        self._handles.begin_step()

    def take_answers(self) -> list[object]:
        answers, self._answers = self._answers, []
        return answers

    def end_step(self, outcome: Outcome, *, is_paused: bool = False) -> None:
        """This frees handles, so the step's value, which may name one, is decoded first."""
        if self._handles and outcome.result.state == "kept":
            self._handles.release(outcome.released_handles)
            self._handles.keep_step()
        elif outcome.result.state == "rolled_back" and not is_paused:
            self._handles.undo_step()

    def end_journal(self) -> None:
        self.journal.end()
        # The engine would count a call with no reply as under way for ever.
        for ticket in self.journal.withheld:
            self.engine.reply(ticket, *self._unwanted())

    def serve(self, request: ToolRequest, limits: Limits) -> Event:
        """Make a call, or start it elsewhere, and return the session's next event."""
        journal = self.journal
        if journal.is_stopping:
            journal.withheld.append(request.ticket)
        elif journal.replay is not None:
            for ready, call, is_due in journal.replay.route(request):
                answer = self._start(ready, call, limits) if is_due else self._recorded(call)
                self._reply(ready.ticket, answer)
        else:
            answer = self._start(request, journal.begin(request), limits)
            if answer and journal.answered(request.ticket, *answer):
                return self.engine.reply_then_next(request.ticket, *answer)
        return self.engine.next()

    def _start(self, request: ToolRequest, call: Call, limits: Limits) -> Answer | None:
        if not request.detached:
            return self._call(request, call, limits, None)
        self._detach(request, call, limits)
        return None

    def _recorded(self, record: Call) -> Answer:
        if record.body is not None and record.error != "":
            return record.body, record.error
        fate = f"this call of {record.name} was made before the pause, and is not made twice"
        if record.state == "answered" and record.error != "":
            return self._raised(RuntimeError(f"{fate}. Its result was too large to keep"))
        return self._raised(TimeoutError(f"{fate}. It did not answer in time, but may have acted"))

    def cancel_calls(self) -> None:
        """Nobody waits any longer for the calls that are under way."""
        self._times_cancelled += 1
        if self._background is not None:
            self._background.cancel_tasks()

    def close(self) -> None:
        self.cancel_calls()
        if self._background is not None:
            self._background.threads.close()

    def _elsewhere(self) -> Background:
        if self._background is None:
            from stepbox._host.tools.background import Background

            self._background = Background()
        return self._background

    def _reply(self, ticket: int, answer: Answer | None) -> None:
        if answer is not None and self.journal.answered(ticket, *answer):
            self.engine.reply(ticket, *answer)

    def _detach(self, request: ToolRequest, call: Call, limits: Limits) -> None:
        deadline = monotonic() + (limits.tool_timeout or float("inf"))
        times_cancelled = self._times_cancelled

        def is_late() -> bool:
            return monotonic() > deadline or times_cancelled != self._times_cancelled

        def work() -> Callable[[], None] | None:
            try:
                answer = self._call(request, call, limits, is_late)
            except BaseException as error:
                answer = self._raised(error)
            return None if answer is None else lambda: self._reply(request.ticket, answer)

        # An async tool needs no thread to wait on. Without handles, no dotted name is a method's.
        is_member = "." in request.name and not self._handles
        if is_member or self._targets.get(request.name, (None, False))[1]:
            if reply := work():
                reply()
        else:
            self._elsewhere().threads.submit(work)

    def _call(
        self, request: ToolRequest, call: Call, limits: Limits, is_late: Callable[[], bool] | None
    ) -> Answer | None:
        """None if the tool has paused, or is async and so answers by itself."""
        name = request.name
        try:
            args, kwargs = self._arguments(request, limits)
            loop = None
            if (target := self._targets.get(name)) is None:
                if args[0] is None:
                    member, loop = self._member(name)
                    target = member, True
                else:
                    target = self._method(name, args[0])
                args = args[1:]
            tool, is_coroutine = target
            if is_coroutine:
                work = self._async_work(request, call, limits, tool, args, kwargs)
                self._elsewhere().tasks().start(
                    work,
                    lambda answer: self._reply(request.ticket, answer),
                    limits.tool_timeout,
                    loop,
                )
                return None
            with watch_call(name, args, kwargs) as watch, Making(call, tool) as function:
                value = function(*args, **kwargs)
                if type(value) is CoroutineType:  # A lambda may wrap an async function.
                    value = self._elsewhere().tasks().wait_for(value, limits.tool_timeout)
                watch.returned(value)
            return self._too_late() if is_late and is_late() else self._returned(name, value)
        except Pause as pause:
            is_wanted = not (is_late and is_late())
            return self._paused(request, limits, pause) if is_wanted else self._unwanted()
        except Exception as error:
            return self._raised(error)

    def _arguments(self, request: ToolRequest, limits: Limits) -> tuple[Any, Any]:
        call = self._decode(request.arguments, self._converter, limits.value_size or _UNBOUNDED)
        args, kwargs = call if type(call) is tuple and len(call) == 2 else self._release(call)
        # The types are checked, since spreading a range or a host's object could take any time.
        if type(args) is not tuple or type(kwargs) is not dict:
            raise ValueError("the call is malformed")
        return args, kwargs

    def _paused(self, request: ToolRequest, limits: Limits, pause: Pause) -> Answer | None:
        """The arguments are decoded again: the tool may have changed its own, and gets new ones."""
        try:
            args, kwargs = self._arguments(request, limits)
        except Exception as error:
            return self._raised(error)
        args = args if request.name in self._targets else args[1:]
        has_paused = self.journal.pause(request.ticket, args, kwargs, pause.payload)
        return None if has_paused else self._unwanted()

    def _release(self, call: Any) -> tuple[Any, Any]:
        """Releases the handles that the call lists, and returns its args and kwargs."""
        if type(call) is not tuple or len(call) != 3 or type(call[2]) is not list:
            raise ValueError("the call is malformed")
        self._handles.release(call[2])
        return call[0], call[1]

    def _member(self, name: str) -> tuple[Callable[..., Any], AbstractEventLoop]:
        """A namespace's function, and the loop that it runs on."""
        first, _, member = name.partition(".")
        if not isinstance(namespace := self.tools.get(first), Namespace):
            raise NameError(f"the session has no namespace {first!r}")
        if member != "__describe__":
            return namespace.member(member), namespace.loop
        from functools import partial

        from stepbox._host.tools.describing import describe_member

        return partial(describe_member, namespace), namespace.loop

    def new_private_paths(self, tools: dict[str, Callable[..., Any]]) -> list[str]:
        """Those of the namespaces among `tools` that the session does not have yet."""
        paths = {
            path
            for name, tool in tools.items()
            if isinstance(tool, Namespace) and self.tools.get(name) is not tool
            for path in tool.private_paths
        }
        return sorted(paths)

    def _method(self, name: str, number: object) -> tuple[Callable[..., Any], bool]:
        exposed = self._handles.get(number)
        if exposed is None:
            raise RuntimeError("the host no longer holds this object")
        type_name, _, method = name.rpartition(".")
        if type_name != exposed.type_name or method not in exposed.methods:
            raise AttributeError(f"the host has not exposed {name}")
        bound = getattr(exposed.target, method)
        if method == "__exit__":
            return lambda failure: bound(*_exit_arguments(failure)), False
        if method == "__iter__":
            from stepbox._host.tools.exposing import expose

            return lambda: expose(bound(), ["__next__"]), False
        return bound, is_async(bound)

    def _async_work(
        self,
        request: ToolRequest,
        call: Call,
        limits: Limits,
        tool: Callable[..., Any],
        args: Any,
        kwargs: Any,
    ) -> Callable[[Callable[[], bool]], Awaitable[Answer | None]]:
        name = request.name

        async def work(is_abandoned: Callable[[], bool]) -> Answer | None:
            try:
                with watch_call(name, args, kwargs) as watch, Making(call, tool) as function:
                    value = watch.returned(await function(*args, **kwargs))
                return self._too_late() if is_abandoned() else self._returned(name, value)
            except Pause as pause:
                return self._paused(request, limits, pause)
            except BaseException as error:
                return self._unwanted() if is_abandoned() else self._raised(error)

        return work

    def _returned(self, name: str, value: object) -> Answer:
        if name == "final_answer":
            # The first stands, and a worker that calls on must not fill the host's memory.
            if not self._answers:
                self._answers.append(value)
            value = None
        self._results = self._results or self._converter.for_results()
        try:
            return self._encode(value, self._results), None
        except TypeError as fault:
            raise TypeError(f"the result of {name} cannot be copied: {fault}") from None

    def _too_late(self) -> Answer:
        """In place of a late value, which would leave a handle that nobody holds."""
        return self._unwanted()[0], RETURNED_LATE

    def _unwanted(self) -> Answer:
        return self._raised(RuntimeError("the call was cancelled"))

    def _raised(self, error: BaseException) -> Answer:
        from stepbox._host.tools.exceptions import describe

        description, summary = describe(error)
        return self._encode(description, self._converter), summary
