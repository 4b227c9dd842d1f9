"""Ordinary clients work unchanged under a list of hosts, and a refusal says what to change."""

import io
import os
import shutil
import socket
import textwrap
import zipfile

import pytest

import stepbox
from stepbox import events

TRUST = "tls = ssl.create_default_context(cafile='ca.pem')\n"
CLIENTS = {
    "urllib": "import urllib.request\nurllib.request.urlopen(url, context=tls).read()",
    "requests": "import requests\nrequests.get(url, verify='ca.pem', timeout=60).content",
    "httpx": "import httpx\nhttpx.get(url, verify=tls, timeout=60).content",
    "httpx-async": """
        import httpx
        async with httpx.AsyncClient(verify=tls, timeout=60) as client:
            response = await client.get(url)
        response.content
    """,
    "aiohttp": """
        import aiohttp
        async with aiohttp.ClientSession() as client, client.get(url, ssl=tls) as response:
            body = await response.read()
        body
    """,
    "asyncio": """
        reader, writer = await asyncio.open_connection(*url[8:-1].split(":"), ssl=tls)
        writer.write(b"GET / HTTP/1.0\\r\\n\\r\\n")
        await reader.readuntil(b"\\r\\n\\r\\n")
        await reader.readexactly(9)
    """,
    "curl": "subprocess.check_output(['curl', '-sS', '--cacert', 'ca.pem', url])",
}


def value_of(session, code):
    result = session.run(textwrap.dedent(code))
    assert result.ok, result
    return result.value


@pytest.fixture
def attempts():
    heard = []

    def note(event):
        if isinstance(event, events.ConnectionAttempted):
            heard.append((event.step.session, event.host, event.address, event.port, event.allowed))

    with stepbox.subscribe(note):
        yield heard


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_a_listed_host_over_tls_and_no_other(session, secure_web, client):
    if client == "curl" and not shutil.which("curl"):
        pytest.skip("needs curl")
    code = TRUST + textwrap.dedent(CLIENTS[client])
    result = session.run(code)
    assert (result.error, result.value, result.warnings) == (None, b"127.0.0.1", [])

    text = str(session.run("url = url.replace('api', 'other')\n" + code).error)
    assert f"refused a connection to other.test:{secure_web.port}" in text
    assert "Policy(network=[...])" in text
    assert "does not allow" not in text
    assert "no UDP" not in text


@pytest.mark.slow
def test_pip_installs_from_a_listed_index_for_one_session(make_session, web):
    for name in ("first", "second"):
        wheel = io.BytesIO()
        with zipfile.ZipFile(wheel, "w") as files:
            files.writestr(f"{name}.py", "answer = 42")
            for file, text in {
                "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
                "RECORD": "",
            }.items():
                files.writestr(f"{name}-1.dist-info/{file}", text)
        path = f"/{name}-1-py3-none-any.whl"
        web.pages[path] = wheel.getvalue()
        web.pages[f"/{name}/"] = f'<!DOCTYPE html><a href="{path}">{path[1:]}</a>'.encode()
    index = f"--trusted-host api.test -i http://api.test:{web.port}/"
    session = make_session(notebook=True)
    result = session.run(f"os.system('pip install {index} first')\nimport first\nfirst.answer")
    assert result.value == 42, result
    result = session.run(f"%pip install {index} second\nimport second\nsecond.__file__")
    assert result.ok, result
    assert result.value.startswith(str(session.workspace))
    missing = make_session().run("import first").error
    assert missing.type == "ModuleNotFoundError"
    assert '"pip", "install"' in str(missing)


def test_a_refusal_is_a_permission_error_that_says_why(session, web):
    for target, words in {
        "('other.test', 443)": 'add "other.test" to Policy(network=[...])',
        "('api.test', 1)": 'add "api.test:1" to Policy(network=[...])',
        "('127.0.0.2', port)": f'add "127.0.0.2:{web.port}" to Policy(network=[...])',
        "('inner.test', port)": "resolves to 127.0.0.2, which is not a public address",
    }.items():
        error = session.run(f"socket.create_connection({target})").error
        assert error.type == "PermissionError"
        assert words in str(error)
    assert "no UDP" in str(session.run("socket.socket(type=socket.SOCK_DGRAM)").error)
    missing = session.run("socket.create_connection(('missing.test', port))").error
    assert missing.type == "gaierror"
    assert "Policy" not in str(missing)


def test_a_refusal_that_is_caught_is_one_warning(session):
    result = session.run("{socket.socket().connect_ex(('127.0.0.2', port)) for _ in range(3)}")
    assert result.value == {1}
    assert len(result.warnings) == 1
    assert "127.0.0.2" in result.warnings[0]
    assert session.run("1").warnings == []


def test_each_connection_is_an_event_of_its_own_session(session, web, attempts):
    session.run("socket.create_connection(('api.test', port))")
    with session.fork() as fork:
        fork.run("socket.create_connection(('other.test', port))")
        session.run("socket.create_connection(('api.test', port))\nos._exit(1)")
    reached = (session, "api.test", "127.0.0.1", web.port, True)
    assert attempts == [reached, (fork, "other.test", None, web.port, False), reached]


def test_a_socket_is_as_the_code_made_it(session, web):
    code = """
        sock = socket.socket()
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.connect(("api.test", port))
        (
            sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY),
            os.get_blocking(sock.fileno()),
            sock.get_inheritable(),
            sock.getpeername(),
            os.strerror(sock.connect_ex(("api.test", port))),
            socket.gethostbyname_ex("api.test")[2],
        )
    """
    connected = "Transport endpoint is already connected"
    peer = ("127.0.0.1", web.port)
    assert value_of(session, code) == (1, True, False, peer, connected, ["127.0.0.1"])


def test_many_lookups_and_connections_at_once(session):
    before = len(os.listdir("/proc/self/fd"))
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def fetch(_):
            with socket.create_connection(("api.test", port)) as sock:
                sock.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
                return sock.makefile("rb").read()[-9:]
        with ThreadPoolExecutor(24) as threads:
            bodies = list(threads.map(fetch, range(200)))
        bodies
    """
    assert value_of(session, code) == [b"127.0.0.1"] * 200
    assert len(os.listdir("/proc/self/fd")) < before + 40


def test_signals_do_not_break_lookups_or_connections(session):
    code = """
        import signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        peers = {socket.create_connection(("api.test", port)).getpeername()[0] for _ in range(100)}
        signal.setitimer(signal.ITIMER_REAL, 0)
        peers
    """
    assert value_of(session, code) == {"127.0.0.1"}


def test_a_slow_resolver_holds_up_neither_a_stop_nor_a_refusal(session, resolver):
    resolver.path.unlink()
    os.mkfifo(resolver.path)
    held = os.open(resolver.path, os.O_RDWR)  # A reader waits until this is closed.
    try:
        session.run("kept = 42")
        assert session.run("socket.gethostbyname('other.test')").error.type == "PermissionError"
        limits = stepbox.Limits(timeout=0.3)
        assert (
            session.run("socket.gethostbyname('api.test')", limits=limits).error.kind == "timeout"
        )
        assert session.run("kept").value == 42
    finally:
        resolver.tell({})
        os.close(held)


def test_a_server_that_is_closed_or_silent_gives_the_usual_errors():
    with socket.socket() as closed, socket.socket() as silent:
        for server in (closed, silent):
            server.bind(("127.0.0.1", 0))
        silent.listen(0)
        ports = {"closed": closed.getsockname()[1], "silent": silent.getsockname()[1]}
        policy = stepbox.Policy(network=[f"localhost:{port}" for port in ports.values()])
        # One connection fills the queue, and the kernel then ignores the next.
        with (
            socket.create_connection(silent.getsockname()),
            stepbox.Session(policy=policy, variables=ports) as session,
        ):
            connect = "import socket\nsocket.create_connection(('127.0.0.1', {}), {})"
            assert (
                session.run(connect.format("closed", None)).error.type == "ConnectionRefusedError"
            )
            assert session.run(connect.format("silent", 0.1)).error.type == "TimeoutError"
            stopped = session.run(
                connect.format("silent", None), limits=stepbox.Limits(timeout=0.3)
            )
            assert stopped.error.kind == "timeout"
            assert session.run("silent").value == ports["silent"]
