"""The server, against one that starts `python` for each request, and against a bare WebSocket."""

from __future__ import annotations

import http.client
import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import stepbox
from bench.engines import Field
from bench.timing import Row, Target, Trial, compare, timed

REQUESTS, CLIENTS, CALLS = 128, 16, 100
BODY = json.dumps(
    {"code": "print(sum(map(int, input().split())))", "language": "python", "stdin": "2 3"}
)
# On the same HTTP stack. It isolates nothing, as SandboxFusion does not in its local configuration.
PEER = """
import asyncio, socket, sys, tempfile, uvicorn
from subprocess import PIPE
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route, WebSocketRoute

async def run_code(request):
    job = await request.json()
    with tempfile.TemporaryDirectory() as folder:
        with open(folder + "/main.py", "w") as file:
            file.write(job["code"])
        child = await asyncio.create_subprocess_exec(
            sys.executable, "main.py", cwd=folder, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        stdout, _ = await child.communicate(job["stdin"].encode())
    return JSONResponse({"run_result": {"stdout": stdout.decode()}})

async def echo(connection):
    await connection.accept()
    async for message in connection.iter_bytes():
        await connection.send_bytes(message)

app = Starlette(routes=[Route("/run_code", run_code, methods=["POST"]), WebSocketRoute("/", echo)])
config = uvicorn.Config(app, log_level="error", ws_per_message_deflate=False)
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""


@contextmanager
def peer() -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, "-c", PEER, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield listener.getsockname()[1]
            finally:
                process.kill()


def _requests(port: int) -> Trial:
    def client(_: int) -> int:
        connection, right = http.client.HTTPConnection("127.0.0.1", port), 0
        for _ in range(REQUESTS // CLIENTS):
            connection.request("POST", "/run_code", BODY.encode())
            right += json.load(connection.getresponse())["run_result"]["stdout"] == "5\n"
        connection.close()
        return right

    def all_clients() -> int:
        with ThreadPoolExecutor(CLIENTS) as threads:
            return sum(threads.map(client, range(CLIENTS)))

    trial = timed(all_clients, REQUESTS)
    return lambda: trial() / REQUESTS


def server(field: Field) -> Iterator[Row]:
    from websockets.sync.client import connect

    from server import Server

    with Server() as ours, peer() as port:
        name = f"`/run_code`, {CLIENTS} clients (CPython: a server that starts `python` for each)"
        trials = {"stepbox": _requests(ours.port), "CPython": _requests(port)}
        yield Row(name, compare(trials, 4, turns=4), [Target(1 / 5, "CPython")])

        options = {"tools": {"double": lambda n: 2 * n}, "variables": {"x": 41}, "rollback": False}
        with (
            connect(f"ws://127.0.0.1:{port}/", compression=None, proxy=None) as bare,
            stepbox.connect(ours.url).session(**options) as remote,
            stepbox.Session(**options) as local,
        ):

            def round_trips(count: int) -> None:
                for _ in range(count):
                    bare.send(bytes(64))
                    bare.recv()

            def row(name: str, code: str, value: int, count: int) -> Row:
                trials = {
                    "stepbox": timed(lambda: remote.run(code).value, value),
                    "local": timed(lambda: local.run(code).value, value),
                    "bare": timed(lambda: round_trips(count), None),
                }
                samples = {
                    contender: [seconds / count for seconds in taken]
                    for contender, taken in compare(trials, 1.5).items()
                }
                local_cost = Row(name, samples).median("local")
                allowance = [2 * seconds + local_cost for seconds in samples["bare"]]
                return Row(
                    f"{name} (CPython: two bare WebSocket round trips and the local cost)",
                    {"stepbox": samples["stepbox"], "CPython": allowance},
                    [Target(1, "CPython")],
                )

            yield row("Remote small step", "x + 1", 42, 1)
            loop = f"for i in range({CALLS}):\n    y = double(i)\ny"
            yield row("Remote tool call", loop, 2 * (CALLS - 1), CALLS)
