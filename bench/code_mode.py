"""What the way from the code adds to a call of an MCP server's tool."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from functools import partial

import stepbox
from bench.engines import Field
from bench.timing import Row, Target, compare

CALLS = 50
SERVER = """
from mcp.server import MCPServer
server = MCPServer(log_level=None)
@server.tool()
async def add(a: int, b: int) -> int:
    return a + b
server.run()
"""
CODE = f"""
import time
start = time.perf_counter()
for n in range({CALLS}):
    assert numbers.add(a=n, b=1) == {{"result": n + 1}}
(time.perf_counter() - start) / {CALLS}
"""


def code_mode(field: Field) -> Iterator[Row]:
    """Each side has a process of the same server on stdio, whose tool does next to nothing."""
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    from stepbox.integrations.mcp import Servers

    entry = {"command": sys.executable, "args": ["-c", SERVER]}

    async def directly(client: Client) -> float:
        start = time.perf_counter()
        for n in range(CALLS):
            reply = await client.call_tool("add", {"a": n, "b": 1})
            assert reply.structured_content == {"result": n + 1}
        return (time.perf_counter() - start) / CALLS

    with (
        start_blocking_portal() as portal,
        Servers({"mcpServers": {"numbers": entry}}) as servers,
        stepbox.Session(tools=servers) as session,
    ):
        # By default the SDK checks each result against its schema, which stepbox does not.
        for checks, peer, targets in (
            (True, "the SDK's client", [Target(1.2, "CPython")]),
            (False, "the same, with no check of results", []),
        ):
            direct = Client(StdioServerParameters(**entry), validate_tool_results=checks)
            with portal.wrap_async_context_manager(direct) as client:
                trials = {
                    "stepbox": lambda: float(session.run(CODE).value),
                    "CPython": partial(portal.call, directly, client),
                }
                name = f"A call of an MCP server's tool (CPython: {peer})"
                yield Row(name, compare(trials, 6), targets)
