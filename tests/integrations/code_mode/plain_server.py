"""A server with no SDK, of an older version, which starts at once and can misbehave.

It takes one request at a time. Its argument is a JSON file with `tools` and `page`, and optionally
`gate`, a file that it waits for before it starts, `endless` and `fragile`.
"""

import json
import os
import sys
import time
from pathlib import Path

plan = json.loads(Path(sys.argv[1]).read_text())
tools, page, made = plan["tools"], plan["page"], []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def wait_for(path):
    deadline = time.monotonic() + 60
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.01)


def call(name, arguments):
    """Any tool obeys these arguments, and gives its call back."""
    made.append(name)
    if "wait_for" in arguments:
        wait_for(arguments["wait_for"])
    if "become" in arguments:
        tools[:] = arguments["become"]
        if arguments.get("notify"):
            send(method="notifications/tools/list_changed")
    facts = {"name": name, "arguments": arguments, "pid": os.getpid(), "made": made}
    facts |= {"argv": sys.argv[2:], "env": dict(os.environ), "cwd": os.getcwd()}
    return arguments.get("answer") or {"content": [], "structuredContent": facts}


if "gate" in plan:
    wait_for(plan["gate"])
for request in map(json.loads, sys.stdin):
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "1"}}
        send(id=request["id"], result={"protocolVersion": "2025-06-18", **about})
    elif method == "tools/list":
        start = int(params.get("cursor", 0))
        end = start + page
        more = {"nextCursor": str(end)} if end < len(tools) else {}
        more = {"nextCursor": "0"} if plan.get("endless") else more
        send(id=request["id"], result={"tools": tools[start:end], **more})
    elif method == "tools/call":
        send(id=request["id"], result=call(params["name"], params.get("arguments", {})))
    elif "id" in request and plan.get("fragile"):
        sys.exit(1)
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
