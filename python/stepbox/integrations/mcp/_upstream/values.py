"""The code's arguments as JSON, and a server's results as the code's values."""

import base64
import datetime
import decimal
import json
import pathlib
import sys
import uuid
from typing import Any

from mcp import types
from pydantic_core import from_json

from stepbox._host.extension import File

# FastMCP says so in the schema when it has put a value that is no object into {"result": ...}.
WRAPPED = "x-fastmcp-wrap-result"


def as_json(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """What the SDK could not write would end a connection that all sessions share."""
    try:
        plain: dict[str, Any] = from_json(_ENCODER.encode(arguments).encode())
    except (TypeError, ValueError, RecursionError) as fault:
        raise TypeError(f"{name} takes only what JSON can hold: {fault}") from None
    return plain


def _plain(value: Any) -> object:
    numpy = sys.modules.get("numpy")
    # pandas' NaT is a date that is not equal to itself.
    if isinstance(value, datetime.date | datetime.time) and value == value:
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID | pathlib.PurePath):
        return str(value)
    if isinstance(value, set | frozenset):
        return list(value)
    # An array of times would give numbers of nanoseconds.
    if numpy and isinstance(value, numpy.generic | numpy.ndarray) and value.dtype.kind in "biufUO":
        return value.tolist()
    advice = ". Most tools take base64" if isinstance(value, bytes | bytearray | File) else ""
    raise TypeError(f"it got a value of type {type(value).__name__}{advice}")


_ENCODER = json.JSONEncoder(default=_plain, allow_nan=False, ensure_ascii=False)


def value_of(name: str, result: types.CallToolResult, is_wrapped: bool) -> Any:
    data = result.structured_content
    if result.is_error:
        text = "\n".join(
            each.text for each in result.content if isinstance(each, types.TextContent)
        )
        raise RuntimeError(f"{name} failed: {text or data or 'its server gave no reason'}")
    parts = [_part(name, block) for block in result.content]
    files = [part for part in parts if isinstance(part, File)]
    if data is None:
        return _combined(parts)
    if is_wrapped and isinstance(data, dict) and "result" in data:
        data = data["result"]
    if not files:
        return data
    return (
        {**data, "_files": files} if type(data) is dict and "_files" not in data else [data, *files]
    )


def contents_of(name: str, result: types.ReadResourceResult) -> Any:
    return _combined([_file(name, each) for each in result.contents])


def unreadable(name: str, reason: str) -> RuntimeError:
    return RuntimeError(
        f"{name} was called, and may have acted, but its answer is malformed: {reason}"
    )


def _combined(parts: list[Any]) -> Any:
    if all(isinstance(part, str) for part in parts):
        return "\n".join(parts)
    return parts[0] if len(parts) == 1 else parts


def _part(name: str, block: types.ContentBlock) -> str | File:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return File(None, block.mime_type, block.uri, block.name)
    if isinstance(block, types.EmbeddedResource):
        return _file(name, block.resource)
    return File(_decoded(name, block.data), block.mime_type)


def _file(name: str, resource: types.TextResourceContents | types.BlobResourceContents) -> File:
    if isinstance(resource, types.TextResourceContents):
        return File(resource.text.encode(), resource.mime_type, resource.uri)
    return File(_decoded(name, resource.blob), resource.mime_type, resource.uri)


def _decoded(name: str, text: str) -> bytes:
    """Without `validate`, other characters would be skipped, and the bytes silently wrong."""
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise unreadable(name, "a file in it is not base64") from None
