"""Files on their way into and out of an MCP session: as an argument, and as resources."""

import base64
import mimetypes
from collections.abc import Iterable
from typing import Literal
from urllib.parse import quote

from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ResourceLink
from pydantic import BaseModel, Field

from stepbox import FileChange

URI_TEMPLATE = "stepbox://{session}/{+path}"
# A client may put each link into the model's context.
MOST_LINKS = 20


class File(BaseModel):
    path: str = Field(description="Relative to the working directory.")
    content: str
    encoding: Literal["text", "base64"] = "text"


def decoded(files: Iterable[File]) -> dict[str, str | bytes]:
    contents: dict[str, str | bytes] = {}
    for file in files:
        try:
            contents[file.path] = (
                file.content
                if file.encoding == "text"
                else base64.b64decode("".join(file.content.split()), validate=True)
            )
        except ValueError as fault:
            raise ToolError(f"Nothing ran: {file.path!r} is not in base64 ({fault}).") from None
    return contents


def link(handle: str, file: FileChange) -> ResourceLink | None:
    """A link to a changed file, or None if it is gone or its name is not UTF-8."""
    if file.change == "deleted" or readable(file.path) != file.path:
        return None
    return ResourceLink(
        uri=f"stepbox://{handle}/{quote(file.path)}",
        name=file.path,
        mime_type=mimetypes.guess_type(f"/{file.path}")[0],
        size=file.size,
    )


def readable(path: str) -> str:
    """A name that is not UTF-8 has lone surrogates, which cannot be sent."""
    return path.encode(errors="backslashreplace").decode()
