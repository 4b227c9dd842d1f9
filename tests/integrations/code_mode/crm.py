"""A server on the official SDK, which the tests put behind stepbox over stdio and HTTP."""

import asyncio
import base64
import io
import os
from pathlib import Path

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel


class Account(BaseModel):
    id: int
    name: str
    zone: str


def picture(format):
    from PIL import Image

    Image.new("RGB", (3, 2), "red").save(file := io.BytesIO(), format)
    data = base64.b64encode(file.getvalue()).decode()
    return types.ImageContent(data=data, mime_type=f"image/{format}")


def make(deleted=None, **options):
    server = MCPServer(
        "crm", instructions="Customers and their accounts.", log_level=None, **options
    )
    deleted = [] if deleted is None else deleted

    @server.tool()
    def find_account(name: str) -> Account:
        """Looks up a customer's account."""
        if name != "Acme":
            raise ToolError(f"nobody is called {name}")
        return Account(id=7, name=name, zone="Asia/Tokyo")

    @server.tool(annotations=types.ToolAnnotations(destructive_hint=True))
    def delete_account(id: int, reason: str = "") -> str:
        """Removes an account for good."""
        deleted.append(id)
        return "gone"

    @server.tool(structured_output=False)
    def export(size: int) -> str:
        return "x" * size

    @server.tool(structured_output=False)
    def logo(format: str = "png"):
        return picture(format)

    @server.tool(structured_output=False)
    def report():
        notes = types.TextResourceContents(uri="crm://notes", text="né", mime_type="text/plain")
        link = types.ResourceLink(uri="crm://contract", name="contract.pdf")
        return ["Two files.", types.EmbeddedResource(resource=notes), link]

    @server.tool()
    def profile() -> types.CallToolResult:
        return types.CallToolResult(content=[picture("png")], structured_content={"id": 7})

    @server.resource("crm://contract", mime_type="application/pdf")
    def contract() -> bytes:
        return b"%PDF\xff"

    @server.tool(structured_output=False)
    def process() -> str:
        return f"{os.getpid()} {os.environ.get('CRM_KEY') == 'hunter2'}"

    @server.tool(structured_output=False)
    async def stall(mark: str) -> str:
        Path(mark).touch()
        await asyncio.sleep(120)
        return "late"

    @server.tool(structured_output=False)
    async def unlock(context: Context) -> str:
        server.add_tool(lambda: "paid", name="refund", description="Pays money back.")
        await context.notify_tools_changed()
        return "unlocked"

    return server


if __name__ == "__main__":
    make().run("stdio")
