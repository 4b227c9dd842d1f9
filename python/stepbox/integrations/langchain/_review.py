"""Takes a call from the code through the agent's `HumanInTheLoopMiddleware`."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from pydantic_core import to_jsonable_python

from stepbox.integrations._conversations.nested_calls import Function

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


@dataclass
class Decision:
    arguments: dict[str, Any]
    is_edited: bool = False
    response: Any = None
    """What the reviewer has answered in the tool's place, if anything."""


def decide(middleware: Any, runtime: Any, call: dict[str, Any], tool: BaseTool | None) -> Decision:
    """Interrupts until the reviewer has decided. A rejection is a PermissionError.

    The middleware's own hooks ask, as if the model had made `call`, whichever its mode is.
    """
    from langchain.agents.middleware import ToolCallRequest
    from langgraph.runtime import get_runtime

    _require_blocking_hooks(middleware)
    name, given = call["name"], call["args"]
    shown = to_jsonable_python(given, serialize_unknown=True, bytes_mode="base64")
    message = AIMessage("", tool_calls=[{**call, "args": shown}])
    state = {**runtime.state, "messages": [*runtime.state["messages"], message]}
    update = middleware.after_model(state, get_runtime()) or {}
    revised = update.get("messages", ())
    message = next((each for each in revised if isinstance(each, AIMessage)), message)
    answer = next((each for each in revised if isinstance(each, ToolMessage)), None)
    passed: list[Any] = []

    def let_pass(request: Any) -> ToolMessage:
        passed.append(request.tool_call)
        return ToolMessage("", tool_call_id=call["id"])

    if answer is None and message.tool_calls:
        state |= {key: value for key, value in update.items() if key != "messages"}
        request = ToolCallRequest(message.tool_calls[0], tool, state, replace(runtime, state=state))
        answer = middleware.wrap_tool_call(request, let_pass)
    if not passed:
        if not isinstance(answer, ToolMessage) or answer.status == "error":
            raise PermissionError(getattr(answer, "content", f"the call of {name} was refused"))
        return Decision(given, response=answer.content)
    if (chosen := passed[0])["name"] != name:
        raise PermissionError(
            f"the reviewer wants {chosen['name']} with the arguments {chosen['args']!r} in place "
            "of this call. Neither has been called."
        )
    # An argument that was left as shown stays the code's own object, which JSON may not hold.
    kept = {key for key, value in chosen["args"].items() if _is_same(shown, key, value)}
    arguments = {key: given[key] if key in kept else each for key, each in chosen["args"].items()}
    return Decision(arguments, is_edited=not kept == set(given) == set(arguments))


def _is_same(shown: dict[str, Any], key: str, value: object) -> bool:
    return key in shown and repr(shown[key]) == repr(value)


def _require_blocking_hooks(middleware: object) -> None:
    lineage = type(middleware).__mro__
    for hook in "after_model", "wrap_tool_call":
        nearest = next(kind for kind in lineage if {hook, f"a{hook}"} & vars(kind).keys())
        if hook not in vars(nearest):
            raise PermissionError(
                f"{nearest.__name__} defines a{hook} but not {hook}, so it cannot review a call "
                "from the code. The call was not made."
            )


class NamedArguments:
    """A plain function's arguments by name, as a reviewer sees and edits them."""

    def __init__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # A built-in function.
            self._signature = _ANY_ARGUMENTS
        self.values = dict(self._signature.bind(*args, **kwargs).arguments)
        kinds = {each.kind: name for name, each in self._signature.parameters.items()}
        self._rest = kinds.get(Parameter.VAR_KEYWORD)
        # Further keywords stand beside the others, unless one would hide a parameter.
        extra = self.values.get(self._rest or "", {})
        if extra.keys() & self._signature.parameters.keys():
            self._rest = None
        elif self._rest in self.values:
            del self.values[self._rest]
            self.values |= extra

    def as_call(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = list[Any](), dict(values)
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                args += kwargs.pop(name, ())
            elif parameter.kind is Parameter.VAR_KEYWORD and self._rest is None:
                kwargs |= kwargs.pop(name, {})
            elif parameter.kind < Parameter.VAR_POSITIONAL:
                if name not in kwargs and parameter.default is Parameter.empty:
                    raise TypeError(f"the reviewer's edit lacks the argument {name!r}")
                args.append(kwargs.pop(name, parameter.default))
        return args, kwargs
