"""LangChain's tools as functions for the code."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args, get_origin, get_type_hints

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, Tool
from langchain_core.tools.base import get_all_basemodel_annotations
from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo

from stepbox.integrations._conversations.nested_calls import current_calls
from stepbox.integrations._signatures.functions import Argument, Schema, as_function
from stepbox.integrations._signatures.json_schemas import SchemaReader
from stepbox.integrations.langchain._calls import LangChainCalls
from stepbox.integrations.langchain._internals import implementations, is_graphs, recording_results


def name_of(tool: object) -> str | None:
    return tool.name if isinstance(tool, BaseTool) else None


def function_for(name: str, tool: BaseTool, reader: SchemaReader) -> Callable[..., Any]:
    """Calls go through `invoke` or `ainvoke`, so that validation and callbacks apply as usual."""
    blocking, awaitable = implementations(tool)
    injected = _injected(tool, blocking or awaitable)

    def call(arguments: dict[str, Any]) -> Any:
        decision = current_calls.get().review([tool.name, name], arguments, tool)
        if decision.response is not None:
            return decision.response
        request = _Request(tool, injected, decision.arguments)
        return request.value(request.tool.invoke(request.input))

    async def call_async(arguments: dict[str, Any]) -> Any:
        # A blocking agent calls the blocking form of a tool that has both, so the code does too.
        if blocking and not current_calls.get().is_async:
            return await asyncio.to_thread(call, arguments)
        decision = current_calls.get().review([tool.name, name], arguments, tool)
        if decision.response is not None:
            return decision.response
        request = _Request(tool, injected, decision.arguments)
        return request.value(await request.tool.ainvoke(request.input))

    schema = _schema(tool, reader)
    given = [each for each in schema.arguments if each.name not in injected]
    schema = replace(schema, arguments=given)
    return as_function(name, tool.description, schema, call_async if awaitable else call)


def _schema(tool: BaseTool, reader: SchemaReader) -> Schema:
    if isinstance(tool, Tool) and tool.args_schema is None:
        return Schema([Argument(name, str, is_required=True) for name in tool.args])
    shown = tool.tool_call_schema
    if isinstance(shown, dict):
        return reader.read(tool.name, shown)
    if not issubclass(shown, BaseModel):  # A model of pydantic 1.
        return reader.read(tool.name, shown.schema())
    # The fields are read, not their JSON schema, so that the code gets the tool's own classes.
    fields = getattr(tool.get_input_schema(), "model_fields", {})
    return Schema([_argument(name, fields[name]) for name in shown.model_fields])


def _argument(name: str, field: FieldInfo) -> Argument:
    alias: object = field.validation_alias
    alias = alias.choices[0] if isinstance(alias, AliasChoices) else alias
    return Argument(
        alias if isinstance(alias, str) else name,
        field.annotation,
        field.is_required(),
        ... if field.is_required() or field.default_factory else field.default,
        field.description,
        shown_as=name,
    )


def _kind(marker: object) -> type:
    return marker if isinstance(marker, type) else type(marker)


def _injected(tool: BaseTool, function: Any) -> dict[str, tuple[Any, bool]]:
    """The arguments that are not the model's to give: each one's marker, and if it is required."""
    annotations: dict[str, Any] = {}
    with contextlib.suppress(NameError, TypeError):  # Then LangChain cannot read them either.
        annotations = get_type_hints(function, include_extras=True)
    parameters: dict[str, inspect.Parameter] = {}
    with contextlib.suppress(ValueError):  # A built-in function.
        parameters.update(inspect.signature(function).parameters)
    if tool.args_schema is not None and not isinstance(tool.args_schema, dict):
        annotations |= get_all_basemodel_annotations(tool.args_schema)
        parameters.update(inspect.signature(tool.args_schema).parameters)
    injected = {}
    for name in annotations.keys() & parameters:
        if (marker := _marker(annotations[name])) is None:
            continue
        is_required = parameters[name].default is inspect.Parameter.empty
        kind = _kind(marker)
        is_known = issubclass(kind, InjectedToolCallId) or any(
            is_graphs(kind, each) for each in ("ToolRuntime", "InjectedState", "InjectedStore")
        )
        if is_required and not is_known:
            raise TypeError(
                f"the tool {tool.name!r} needs its caller to inject {name!r}, which code cannot "
                "do. Pass a function that supplies it, or give the tool to the agent itself."
            )
        injected[name] = (marker, is_required)
    return injected


def _marker(annotation: Any) -> Any:
    for part in (get_origin(annotation) or annotation, *get_args(annotation)):
        if issubclass(_kind(part), InjectedToolArg) or is_graphs(part, "ToolRuntime"):
            return part
        if get_args(part) and (inner := _marker(part)) is not None:  # Within a union.
            return inner
    return None


class _Request:
    """One call, with what LangGraph's ToolNode would have added to it."""

    def __init__(
        self, tool: BaseTool, injected: dict[str, tuple[Any, bool]], arguments: dict[str, Any]
    ) -> None:
        calls: LangChainCalls = current_calls.get()
        call_id = calls.call_id()
        runtime = calls.runtime
        if runtime is not None:
            runtime = replace(runtime, tool_call_id=call_id, config=ensure_config())
        self.tool, self._results = tool, list[Any]()
        self.input = {name: value for name, value in arguments.items() if name not in injected}
        needs_id = False
        for name, (marker, is_required) in injected.items():
            if issubclass(_kind(marker), InjectedToolCallId):
                needs_id, self.input[name] = True, call_id
                continue
            try:
                self.input[name] = _from_graph(marker, runtime)
            except LookupError as missing:
                if is_required:
                    raise RuntimeError(f"{tool.name} needs {missing.args[0]}") from None
        # LangChain would mistake arguments with type="tool_call" for a whole call, so wrap them.
        if needs_id or self.input.get("type") == "tool_call":
            self.tool = recording_results(tool, self._results)
            self.input = {"type": "tool_call", "name": tool.name, "args": self.input, "id": call_id}

    def value(self, output: Any) -> Any:
        if self._results:
            has_artifact = self.tool.response_format == "content_and_artifact"
            output = self._results[0][0] if has_artifact else self._results[0]
        if isinstance(output, ToolMessage):
            return output.content
        first = output[0] if type(output) is list and output else output
        if isinstance(first, ToolOutputMixin):
            raise TypeError(
                f"{self.tool.name} ran, but returned a {type(first).__name__}, which only the "
                "graph can act on, so that had no effect. It must be called outside the code."
            )
        return output


def _from_graph(marker: Any, runtime: Any) -> Any:
    """The value that LangGraph would inject for `marker`. A LookupError says what is lacking."""
    if runtime is None:
        raise LookupError("to run in a ToolNode of LangGraph, as in create_agent")
    if is_graphs(marker, "ToolRuntime"):
        return runtime
    if is_graphs(_kind(marker), "InjectedStore"):
        if runtime.store is None:
            raise LookupError("a graph that has a store")
        return runtime.store
    if not is_graphs(_kind(marker), "InjectedState"):
        raise LookupError("an argument that only its caller can give")
    state = {"messages": runtime.state} if isinstance(runtime.state, list) else runtime.state
    if not (field := getattr(marker, "field", None)):
        return state
    try:
        return state[field] if isinstance(state, dict) else getattr(state, field)
    except (KeyError, AttributeError):
        raise LookupError(f"{field!r} in the graph's state") from None
