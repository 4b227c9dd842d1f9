"""Keeps from an older client what its version of the protocol does not have. The SDK sends it."""

from typing import Any

from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.types.version import is_version_at_least

# Annotations, and the message of a progress report.
WITH_ANNOTATIONS = "2025-03-26"
# Titles, structured content, links and elicitation.
WITH_ELICITATION = "2025-06-18"


async def fit_to_version(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
    result, version = await call_next(ctx), ctx.protocol_version
    if is_version_at_least(version, WITH_ELICITATION) or not isinstance(result, dict):
        return result
    if ctx.method == "tools/call":
        result.pop("structuredContent", None)
        result["content"] = [part for part in result["content"] if part["type"] != "resource_link"]
    elif ctx.method == "tools/list":
        for tool in result["tools"]:
            title, hints = tool.pop("title", None), tool.pop("annotations", None)
            tool.pop("outputSchema", None)
            if hints is not None and is_version_at_least(version, WITH_ANNOTATIONS):
                tool["annotations"] = hints if title is None else {"title": title, **hints}
    return result
