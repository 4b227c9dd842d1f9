"""Listeners on loopback, and Unix sockets."""

import socket
import textwrap

import pytest

import stepbox
from loopback import WebServer
from stepbox import Limits, Policy

PRELUDE = """
import asyncio, errno, multiprocessing, os, socket
def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
def exchange(server, address, family=socket.AF_INET):
    with socket.socket(family) as client:
        client.connect(address)
        with server.accept()[0] as accepted:
            accepted.sendall(b'up')
            return client.recv(2), client.getpeername(), accepted.getsockname()
"""


def value_of(session, code):
    result = session.run(PRELUDE + textwrap.dedent(code))
    assert result.ok, result
    return result.value


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
@pytest.mark.parametrize("port", [0, 80])
def test_a_listener_has_the_address_that_was_asked_for(session, address, port):
    code = f"""
        server = socket.create_server(({address!r}, {port}))
        server.getsockname(), *exchange(server, ('localhost', server.getsockname()[1]))
    """
    name, heard, *ends = value_of(session, code)
    assert (name, heard) == ((address, port or name[1]), b"up")
    assert ends == [("127.0.0.1", name[1])] * 2


def test_a_server_can_have_both_families_on_one_port(session):
    code = """
        v4 = socket.create_server(('127.0.0.1', 8000))
        v6 = socket.create_server(('::1', 8000), family=socket.AF_INET6)
        both = socket.create_server(('::', 8001), family=socket.AF_INET6, dualstack_ipv6=True)
        [exchange(v4, ('127.0.0.1', 8000))[1], exchange(v6, ('::1', 8000), socket.AF_INET6)[1][:2],
         exchange(both, ('127.0.0.1', 8001))[1], both.getsockname()[:2]]
    """
    assert value_of(session, code) == [
        ("127.0.0.1", 8000),
        ("::1", 8000),
        ("127.0.0.1", 8001),
        ("::", 8001),
    ]


def test_ports_behave_as_on_a_machine_of_its_own(session):
    code = """
        address = ('127.0.0.1', 8000)
        seen = [error_of(socket.create_connection, address)]
        server = socket.socket()
        server.bind(address)
        seen.append(error_of(socket.create_connection, address))
        server.listen()
        seen.append(error_of(socket.create_connection, address))
        seen.append(error_of(socket.create_server, address))
        unbound = socket.socket()
        unbound.listen()
        seen + [exchange(unbound, unbound.getsockname())[0]]
    """
    refused = "ECONNREFUSED"
    assert value_of(session, code) == [refused, refused, None, "EADDRINUSE", b"up"]


def test_a_port_is_free_once_it_is_closed_and_back_after_a_rollback(session):
    value_of(session, "address = ('127.0.0.1', 8000); server = socket.create_server(address)")
    # The standby still has the first one open.
    code = """
import os
server.close()
assert error_of(socket.create_connection, address) == 'ECONNREFUSED'
assert exchange(socket.create_server(address), address)[0] == b'up'
os._exit(1)
"""
    assert session.run(code).error.kind == "crash"
    assert value_of(session, "exchange(server, address)[0]") == b"up"


def test_listeners_are_bounded_and_closed_ones_do_not_count(session):
    value_of(session, "for _ in range(100): socket.create_server(('127.0.0.1', 0)).close()")
    result = session.run("[socket.create_server(('127.0.0.1', 0)) for _ in range(100)]")
    assert "No buffer space" in result.error.message


def test_two_sessions_and_the_host_can_use_one_port(make_session):
    with WebServer() as hosts:
        sessions = {name: make_session() for name in ("first", "second")}
        for name, session in sessions.items():
            session.write_file("index.html", name)
            session.exec(f"python -m http.server {hosts.port} > log 2>&1 &")
        fetch = f"until curl -sf localhost:{hosts.port}; do sleep 0.05; done"
        for name, session in sessions.items():
            assert session.exec("sleep 60", limits=Limits(timeout=0.1)).error.kind == "timeout"
            assert session.exec(fetch).stdout == name
        assert hosts.take_connections() == 0


def test_asyncio_serves_many_clients(session):
    code = """
        async def greet(reader, writer):
            writer.write(await reader.readline())
            writer.close()
        async def ask(n):
            reader, writer = await asyncio.open_connection('localhost', 8000)
            writer.write(b'%d\\n' % n)
            return int(await reader.read())
        async with await asyncio.start_server(greet, 'localhost', 8000):
            answers = await asyncio.gather(*map(ask, range(150)))
        answers
    """
    assert value_of(session, code) == list(range(150))


@pytest.mark.parametrize("listed", [False, True], ids=["network", "list"])
def test_with_a_grant_its_own_listener_comes_before_the_hosts(listed):
    with WebServer() as hosts:
        policy = Policy(shell=True, network=[f"127.0.0.1:{hosts.port}"] if listed else True)
        code = f"""
            address = ('127.0.0.1', {hosts.port})
            socket.create_connection(address).close()
            exchange(socket.create_server(address), address)[0]
        """
        with stepbox.Session(policy=policy) as session:
            assert value_of(session, code) == b"up"
        assert hosts.take_connections() == 1


def test_udp_needs_the_network(session):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(30)
        code = f"import socket\nudp = socket.socket(type=2)\nudp.connect({server.getsockname()})"
        assert "Policy(network=True)" in str(session.run(code).error)
        stepbox.run(code + "\nudp.send(b'x')", policy=Policy(shell=True, network=True))
        assert server.recv(1) == b"x"


@pytest.fixture(
    params=[{"shell": True}, {"processes": True}, {"processes": True, "network": True}],
    ids=["shell", "processes", "network"],
)
def with_processes(request):
    with stepbox.Session(policy=Policy(**request.param), limits=Limits(timeout=120)) as session:
        yield session


def test_unix_sockets(with_processes):
    code = """
        import stat, tempfile
        seen = []
        for name in ('relative', os.path.join(tempfile.mkdtemp(), 'absolute'), b'\\0abstract'):
            with socket.create_server(name, family=socket.AF_UNIX) as server:
                assert server.getsockname() == name
                seen.append(exchange(server, name, socket.AF_UNIX)[0])
                seen.append(error_of(socket.socket(socket.AF_UNIX).bind, name))
            seen.append(error_of(socket.socket(socket.AF_UNIX).connect, name))
        assert stat.S_ISSOCK(os.stat('relative').st_mode)
        os.unlink('relative')
        seen + [error_of(socket.socket(socket.AF_UNIX).connect, 'relative')]
    """
    assert value_of(with_processes, code) == [b"up", "EADDRINUSE", "ECONNREFUSED"] * 3 + ["ENOENT"]


def test_a_manager_and_a_forkserver_work(with_processes):
    code = """
        with multiprocessing.Manager() as manager:
            size = len(manager.list('ab'))
        with multiprocessing.get_context('forkserver').Pool(1) as pool:
            size += pool.apply(abs, [-40])
        size
    """
    assert value_of(with_processes, code) == 42
