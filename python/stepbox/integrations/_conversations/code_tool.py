"""What the `run_code` tools of LangChain, the OpenAI Agents SDK and Pydantic AI share."""

import os
from collections.abc import Callable, Hashable
from typing import Any

from stepbox import Result
from stepbox.integrations._conversations.conversation import Reply
from stepbox.integrations._conversations.registry import Conversations
from stepbox.integrations._observation import Observation
from stepbox.integrations._session_factory import SessionFactory


class ToolConversations(Conversations):
    """Takes the options that the three tools have in common, and applies them to each call."""

    def __init__(
        self,
        key_of: Callable[[Any], Hashable | None] | None,
        images: bool,
        on_result: Callable[[Hashable | None, Result], object] | None,
        idle_timeout: float | None,
        max_sessions: int,
        store: str | os.PathLike[str] | None,
        options: dict[str, Any],
    ) -> None:
        super().__init__(SessionFactory(**options), idle_timeout, max_sessions, store)
        self._key_of, self._images, self._on_result = key_of, images, on_result
        self.description = self.factory.describe(images=images)

    def key_for(self, context: object) -> Hashable | None:
        """The key that the program gives to the conversation of a call, if it gives one."""
        return None if self._key_of is None else self._key_of(context)

    def report(self, key: Hashable | None, reply: Reply, *, images: bool = True) -> Observation:
        """Give a finished step to `on_result`, and return what the model is to see of it."""
        if self._on_result is not None:
            self._on_result(key, reply.result)
        return reply.observation(images=self._images and images)


class CodeTool:
    """The methods by which a program reaches a tool's sessions."""

    _conversations: ToolConversations

    def write_file(self, conversation: Hashable, path: str, data: str | bytes) -> None:
        """As `Session.write_file`, in a conversation's session, which this opens if need be."""
        self._conversations.write_file(conversation, path, data)

    def read_file(self, conversation: Hashable, path: str) -> bytes:
        """As `Session.read_file`, in a conversation's session."""
        return self._conversations.read_file(conversation, path)

    def close(self, conversation: Hashable | None = None) -> None:
        """Close the session of one conversation, or all sessions. Later calls open new ones."""
        self._conversations.close(conversation)
