"""Settings for the tests' servers, and what runs them."""

import contextlib
import json
import socket
import sys
import threading
import uuid
from pathlib import Path

import uvicorn
from starlette.responses import PlainTextResponse

from processes import eventually
from stepbox import Session
from stepbox.integrations.mcp import Servers

HERE = Path(__file__).parent
CRM = {"command": sys.executable, "args": [str(HERE / "crm.py")], "env": {"CRM_KEY": "hunter2"}}


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


def plain(folder, tools=("echo",), page=100, **plan):
    tools = [tool(each) if isinstance(each, str) else each for each in tools]
    path = folder / f"{uuid.uuid4().hex}.json"
    path.write_text(json.dumps({"tools": tools, "page": page, **plan}))
    return {"command": sys.executable, "args": ["-S", str(HERE / "plain_server.py"), str(path)]}


@contextlib.contextmanager
def session_over(entries, limits=None, **options):
    with (
        Servers({"mcpServers": entries}, **options) as servers,
        Session(tools=servers, limits=limits, notebook=True) as session,
    ):
        yield session


def value(session, code):
    result = session.run(code)
    assert result.ok, str(result)
    return result.value


def failure(session, code):
    error = session.run(code).error
    return f"{error.type}: {error.message}"


def behind_token(app, token):
    async def guarded(scope, receive, send):
        given = dict(scope.get("headers", ())).get(b"authorization")
        is_refused = scope["type"] == "http" and given != f"Bearer {token}".encode()
        await (PlainTextResponse("no", 401) if is_refused else app)(scope, receive, send)

    return guarded


@contextlib.contextmanager
def serving(make_app, port=0):
    """`make_app` gets the address on loopback, which this yields."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(make_app(url), log_config=None, timeout_graceful_shutdown=0)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            assert eventually(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            thread.join(30)
