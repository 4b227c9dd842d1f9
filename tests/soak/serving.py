"""A server under many requests, good and bad."""

import contextlib
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import stepbox
from server import TOKEN, Server
from soak import census

CLIENTS = 8
# For the allocators' slack. A leak of 250 bytes a request passes it in the long form.
MEMORY_SLACK = 8 << 20


def _post(server, body, token=TOKEN):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/run_code", body, {"Authorization": f"Bearer {token}"})
        reply = connection.getresponse()
        return reply.status, reply.read()


def _request(server, pool, number):
    kind = number % 20
    if kind == 0:
        with pool.session(tools={"double": lambda n: 2 * n}) as session:
            assert session.run(f"double({number})").value == 2 * number
    elif kind == 1:
        pool.session()._driver.engine._connection.close()  # As a killed client's kernel does.
    elif kind == 2:
        assert _post(server, b"{}", "wrong")[0] == 401
    elif kind == 3:
        assert _post(server, b"{")[0] == 422
    elif kind == 4:
        head = f"POST /run_code HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
        with socket.create_connection(("127.0.0.1", server.port)) as half:
            half.sendall(f"{head}Content-Length: 99\r\n\r\n{{".encode())
    else:
        job = {"code": "print(input())", "language": "python", "stdin": str(number)}
        assert (
            json.loads(_post(server, json.dumps(job))[1])["run_result"]["stdout"] == f"{number}\n"
        )


def serving(count):
    with (
        Server("--token", TOKEN, "--jobs", 2) as server,
        stepbox.connect(server.url, token=TOKEN) as pool,
        ThreadPoolExecutor(CLIENTS) as threads,
    ):
        pid = server.process.pid

        def make(numbers):
            list(threads.map(lambda number: _request(server, pool, number), numbers))
            census.eventually(lambda: server.metric("stepbox_sessions"), 0)
            # The keeper, the template and a spare for each job.
            census.eventually(lambda: len(census.descendants(pid)), 4)
            return census.anonymous_memory(pid), census.descriptors(pid)

        early, late = make(range(count // 5)), make(range(count // 5, count))
        assert "Traceback" not in server.log()
    assert late[1] <= early[1] + 2 and late[0] - early[0] < MEMORY_SLACK, (early, late)
    return f"{count:,} requests; the server grew by {late[0] - early[0]:,} bytes"
