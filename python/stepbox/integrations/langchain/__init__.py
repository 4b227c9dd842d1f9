"""A `run_code` tool for LangChain and LangGraph. docs/guides/frameworks.md is its manual."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, ToolException
from pydantic import BaseModel, Field, PrivateAttr

from stepbox import Result
from stepbox.integrations._conversations.code_tool import CodeTool, ToolConversations
from stepbox.integrations._conversations.conversation import Reply, Unavailable
from stepbox.integrations._conversations.registry import IDLE_TIMEOUT, MAX_SESSIONS, Run
from stepbox.integrations._session_factory import CODE_ARGUMENT
from stepbox.integrations._signatures.functions import as_functions
from stepbox.integrations._signatures.json_schemas import SchemaReader
from stepbox.integrations.langchain._calls import LangChainCalls
from stepbox.integrations.langchain._internals import graph_run
from stepbox.integrations.langchain._tools import function_for, name_of

__all__ = ["StepboxTool"]

_Tool = BaseTool | Callable[..., Any]
_Content = str | list[str | dict[str, Any]]
# LangGraph gives its ToolRuntime to an argument that is named `runtime`, and no model sees it.
_Runtime = Annotated[Any, InjectedToolArg]


class _Arguments(BaseModel):
    code: str = Field(description=CODE_ARGUMENT)
    runtime: _Runtime = Field(default=None, exclude=True)


class _Alone:
    """The key of a call that belongs to no conversation."""


class StepboxTool(CodeTool, BaseTool):
    """Runs the model's Python, with one session for each `thread_id`, or else for each graph run.

    `conversation` gives another key under which calls share a session, or None for the default.
    `tools` may hold LangChain's tools. `options` are those of `Session`, and `pool`.
    `on_result` gets the conversation's key, or None, and each step's result with its outputs.
    `store` is a folder in which conversations are saved, so that they outlast the process.
    """

    _conversations: ToolConversations = PrivateAttr()
    _converted: set[str] = PrivateAttr()

    def __init__(
        self,
        *,
        name: str = "run_code",
        tools: Mapping[str, _Tool] | Iterable[_Tool] | None = None,
        conversation: Callable[[RunnableConfig], Hashable | None] | None = None,
        images: bool = True,
        notebook: bool = True,
        on_result: Callable[[Hashable | None, Result], object] | None = None,
        idle_timeout: float | None = IDLE_TIMEOUT,
        max_sessions: int = MAX_SESSIONS,
        store: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        reader, converted = SchemaReader(), set()

        def convert(name: str, tool: BaseTool) -> Callable[..., Any]:
            converted.add(name)
            return function_for(name, tool, reader)

        functions = as_functions(tools, name_of, convert, options.get("variables") or ())
        options |= {"tools": functions, "notebook": notebook}
        conversations = ToolConversations(
            conversation, images, on_result, idle_timeout, max_sessions, store, options
        )
        super().__init__(
            name=name,
            description=conversations.description,
            args_schema=_Arguments,
            handle_tool_error=True,
        )
        self._conversations, self._converted = conversations, converted

    def _run(self, code: str, config: RunnableConfig, runtime: _Runtime = None) -> _Content:
        key, calls = self._key(config), self._calls(runtime, is_async=False)
        try:
            with _refusals(), calls.as_current():
                return self._content(self._conversations.run(key, code, calls), key, calls)
        finally:
            if isinstance(key, _Alone):
                self._conversations.forget(key)

    async def _arun(self, code: str, config: RunnableConfig, runtime: _Runtime = None) -> _Content:
        key, calls = self._key(config), self._calls(runtime, is_async=True)
        try:
            with _refusals(), calls.as_current():
                reply = await self._conversations.run_async(key, code, calls=calls)
                return self._content(reply, key, calls)
        finally:
            if isinstance(key, _Alone):
                await asyncio.to_thread(self._conversations.forget, key)

    def _calls(self, runtime: Any, *, is_async: bool) -> LangChainCalls:
        calls = LangChainCalls(runtime, self._converted, is_async=is_async)
        if self._conversations.factory.tools:
            with _refusals():
                calls.require_known_reviewers()
        return calls

    def _key(self, config: RunnableConfig) -> Hashable:
        if (key := self._conversations.key_for(config)) is None:
            key = config.get("configurable", {}).get("thread_id")
        return (graph_run() or _Alone()) if key is None else key

    def _content(self, reply: Reply, key: Hashable, calls: LangChainCalls) -> _Content:
        if calls.invalid_answer is not None:
            raise calls.invalid_answer
        if isinstance(key, _Alone):
            reply = Reply(reply.result, "This call has no thread_id, so no variables are kept.")
        public_key = None if isinstance(key, _Alone | Run) else key
        text, pngs = self._conversations.report(public_key, reply)
        content: _Content = text
        if pngs:
            content = [{"type": "text", "text": text}]
            for png in pngs:
                data = base64.b64encode(png).decode()
                content.append({"type": "image", "base64": data, "mime_type": "image/png"})
        if not reply.result.ok:
            raise ToolException(content)
        return content


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Unavailable as refusal:
        raise ToolException(str(refusal)) from None
