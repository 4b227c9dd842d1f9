"""A sandbox for FastMCP's code mode. docs/guides/code-mode.md is its manual."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

from fastmcp.exceptions import ToolError
from fastmcp.utilities.types import Image

from stepbox import Result, Session, StepError
from stepbox._host.extension import awaitable, call_in_worker, pictures_for_model
from stepbox.integrations._session_factory import SessionFactory

__all__ = ["StepboxSandboxProvider"]

_REWRITE = "stepbox.integrations._fastmcp_worker.without_top_level_returns"
_logger = logging.getLogger("stepbox")


class StepboxSandboxProvider:
    """For `CodeMode(sandbox_provider=...)`. `options` are those of `Session`, and `pool`.

    FastMCP names no conversation, so each run has a new session.
    """

    def __init__(self, **options: Any) -> None:
        self._factory = SessionFactory(**options)
        self._factory.check()

    async def run(
        self,
        code: str,
        *,
        inputs: dict[str, Any] | None = None,
        external_functions: dict[str, Callable[..., Any]] | None = None,
    ) -> Any:
        """What the code returns or ends with, as JSON's types, or else the step's text.

        With pictures it is a list of that and them. A step that fails raises ToolError.
        """
        tools = {name: _as_async(each) for name, each in (external_functions or {}).items()}
        opening = asyncio.ensure_future(asyncio.to_thread(self._factory.open))
        try:
            session = await asyncio.shield(opening)
            code = await asyncio.to_thread(self._prepare, session, code, inputs or {}, tools)
            return _outcome(await awaitable(session).run(code))
        except (StepError, ValueError) as refusal:
            raise ToolError(f"The code did not run: {refusal}") from None
        finally:
            await asyncio.shield(_close(opening))

    def _prepare(
        self, session: Session, code: str, inputs: Mapping[str, Any], tools: dict[str, Any]
    ) -> str:
        session.set_tools(self._factory.tools | tools)
        session.set_variables(inputs)
        return str(call_in_worker(session, _REWRITE, code))


async def _close(opening: asyncio.Future[Session]) -> None:
    await asyncio.to_thread((await opening).close)


def _as_async(function: Callable[..., Any]) -> Callable[..., Any]:
    """The model is told to await every function."""
    if inspect.iscoroutinefunction(function):
        return function

    async def call(*args: Any, **kwargs: Any) -> Any:
        value = function(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value

    return call


def _outcome(result: Result) -> Any:
    if not result.ok:
        raise ToolError(str(result))
    pngs, _ = pictures_for_model(result, images=True)
    plain = result.to_dict()
    value = plain["value"]
    if value is None and (result.stdout or result.stderr or result.warnings or result.outputs):
        value = str(result._replace(is_final_answer=False))
    elif remarks := plain["warnings"]:
        _logger.warning(
            "stepbox: a result for FastMCP has no place for this: %s", " ".join(remarks)
        )
    return [value, *(Image(data=png, format="png") for png in pngs)] if pngs else value
