"""A client that dies, stalls or talks nonsense costs only itself, and a lost server is an error."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cbor2
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import stepbox
from processes import PATIENCE, eventually, is_alive, worker_of
from server import TOKEN, Server
from stepbox import Limits, SessionLostError, UnavailableError

STUCK = "sum(range(10**13))"


def record(name, /, **fields):
    return cbor2.CBORTag(27, [name, fields])


OPEN = record(
    "SessionSettings",
    limits=record("Limits"),
    policy=record("Policy"),
    workspace=None,
    rollback=True,
)


def step(source, **fields):
    return ["start", 1, record("StepRequest", source=source, limits=record("Limits"), **fields)]


@pytest.fixture
def raw(server):
    """A client that is written from docs/reference/protocol.md alone, with its session open."""
    headers = {"Authorization": f"Bearer {TOKEN}"}
    uri = f"ws://127.0.0.1:{server.port}/v1/session"
    with connect(
        uri, additional_headers=headers, subprotocols=["stepbox.v1"], max_queue=1, close_timeout=0.1
    ) as socket:
        socket.send(cbor2.dumps(["call", 1, "open", [OPEN, None]]))
        assert cbor2.loads(socket.recv(PATIENCE))[:2] == ["return", 1]
        yield socket


@pytest.fixture(autouse=True)
def bystander(server, pool):
    with pool.session(variables={"x": 1}) as session:
        yield session
        assert session.run("x + 1").value == 2
        assert eventually(lambda: server.metric("stepbox_sessions") == 1)
    assert "Traceback" not in server.log()


def test_the_documented_protocol_runs_a_step(raw):
    raw.send(cbor2.dumps(step(b"print('hi'); 6 * 7")))
    kind, number, outcome = cbor2.loads(raw.recv(PATIENCE))
    name, fields = outcome.value
    assert (kind, number, name, fields["step"]) == ("return", 0, "Outcome", 1)
    assert fields["result"].value[1]["stdout"] == "hi\n"
    assert cbor2.loads(fields["value"].value) == 42


def test_a_clients_policy_makes_the_server_import_nothing(server, pool):
    policy = stepbox.Policy()._replace(deny=("this.s",))  # Which prints when it is imported.
    pool.session(policy=policy).close()
    assert "Zen of Python" not in server.log()


MALFORMED = {
    "text": "hello",
    "empty": b"",
    "no CBOR": b"\xff\xff",
    "no list": cbor2.dumps(7),
    "deep": b"\x81" * 100_000 + b"\x01",
    "swelling": cbor2.dumps([set()] * 500_000),
    "an unknown kind": cbor2.dumps(["exec", "x"]),
    "too few parts": cbor2.dumps(["start"]),
    "an unknown record": cbor2.dumps(["start", 1, record("Popen", args="true")]),
    "a record of the server's": cbor2.dumps(["start", 1, record("Result")]),
    "a private method": cbor2.dumps(["call", 2, "__init__", []]),
    "a second session": cbor2.dumps(["call", 2, "open", [OPEN, None]]),
    "a number that is none": cbor2.dumps(["cancel", "one"]),
    "an unhashable ticket": cbor2.dumps(["reply", [], None, None, False]),
    "too large": bytes(5 << 20),
}


@pytest.mark.parametrize("message", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_message_closes_its_connection(raw, message):
    with pytest.raises(ConnectionClosed) as closed:
        raw.send(message)
        raw.recv(PATIENCE)
    assert closed.value.rcvd is None or closed.value.rcvd.code in (1002, 1009)


@pytest.mark.parametrize(
    "request_",
    [
        7,
        record("Limits"),
        step("text")[2],
        step(b"1", dialect=3)[2],
        step(b"1", stdin=0)[2],
        step(b"1", script=record("Script", name="../out.py"))[2],
    ],
    ids=str,
)
def test_a_request_of_the_wrong_shape_is_an_error(raw, request_):
    raw.send(cbor2.dumps(["start", 1, request_]))
    assert cbor2.loads(raw.recv(PATIENCE))[:2] == ["raise", 0]
    raw.send(cbor2.dumps(step(b"1")))
    assert cbor2.loads(raw.recv(PATIENCE))[:2] == ["return", 0]


def test_a_client_that_does_not_read_holds_up_only_its_own_step(server, raw, bystander):
    before = server.metric("process_resident_memory_bytes")
    flood = b"for _ in range(2000): print('x' * 2**19)"
    raw.send(cbor2.dumps(step(flood, live_output=True)))
    assert bystander.run("import time; time.sleep(1); x").value == 1
    assert server.metric("process_resident_memory_bytes") - before < 100 << 20
    raw.socket.close()


def test_a_killed_client_loses_its_step_and_its_session(server):
    program = f"""
import stepbox
session = stepbox.connect({server.url!r}, token={TOKEN!r}).session(on_output=print)
forked = session._driver.engine._call("fork")  # Which nobody adopts.
session.run("import os; print(os.getpid(), os.getcwd()); {STUCK}")
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as client:
        try:
            worker, workspace = client.stdout.readline().split()
        finally:
            client.kill()
    assert eventually(lambda: not is_alive(int(worker)))
    assert eventually(lambda: not os.path.exists(workspace))


def test_a_dropped_session_ends(pool):
    worker = worker_of(pool.session())
    assert eventually(lambda: not is_alive(worker))


def test_sessions_are_bounded_and_a_closed_one_makes_room_at_once(pool):
    sessions = [pool.session() for _ in range(5)]
    for opening in (pool.session, sessions[0].fork):
        with pytest.raises(UnavailableError, match="all of its 6 sessions"):
            opening()
    sessions.pop().close()
    sessions.append(sessions[0].fork())
    for session in sessions:
        session.close()


def test_what_is_too_large_is_refused_and_the_session_goes_on(pool):
    big = bytes(5 << 20)
    with pool.session(tools={"big": lambda: big}) as session:
        with pytest.raises(TypeError, match="--max-request"):
            session.set_variables({"big": big})
        with pytest.raises(ValueError, match="--max-request"):
            session.run("#" * len(big))
        assert "--max-request" in session.run("big()").error.message


def test_an_idle_session_expires_and_a_lost_server_is_an_error():
    with Server("--idle-timeout", 0.5) as server, stepbox.connect(server.url) as pool:
        session = pool.session()
        worker = session.run("import os, time; time.sleep(1); os.getpid()").value
        assert eventually(lambda: not is_alive(worker))
        with pytest.raises(SessionLostError, match=r"idle for 0\.5 s"):
            session.run("1")
        session = pool.session(on_output=lambda text: server.process.kill())
        with pytest.raises(SessionLostError, match="was lost"):
            session.run(f"print('begun'); {STUCK}")
        session.close()
        with pytest.raises(UnavailableError, match="could be reached"):
            pool.session()


def test_sigterm_lets_steps_end_and_cancels_those_that_do_not():
    begun, is_draining = threading.Semaphore(0), threading.Event()
    tools = {"begun": begun.release, "wait": lambda: is_draining.wait(PATIENCE)}
    with Server("--drain", 2) as server, stepbox.connect(server.url) as pool:
        brief, endless, idle = (pool.session(tools=tools) for _ in range(3))
        with ThreadPoolExecutor() as threads:
            ending = threads.submit(brief.run, "begun(); wait()")
            stuck = threads.submit(endless.run, "begun(); import time; time.sleep(60)")
            assert begun.acquire(timeout=PATIENCE) and begun.acquire(timeout=PATIENCE)
            server.process.send_signal(signal.SIGTERM)
            assert eventually(lambda: "stopping" in server.log())
            is_draining.set()
            with pytest.raises(UnavailableError, match="shutting down"):
                idle.run("1", limits=Limits(timeout=5))
            assert ending.result().value is True
            assert stuck.result().error.kind == "cancelled"
        assert server.process.wait(PATIENCE) == 0


def test_a_message_of_many_items_is_a_message_like_any_other(pool):
    with pool.session(variables={f"v{n}": n for n in range(20_000)}) as session:
        assert session.run("v19999").value == 19_999


def test_a_session_that_is_over_half_full_is_saved_and_loaded(tmp_path):
    with Server("--memory=200MiB", "--jobs=1") as server, stepbox.connect(server.url) as pool:
        session = pool.session()
        session.run("texts = [str(i % 10) * 40_000 for i in range(3000)]").raise_for_error()
        assert session.save(tmp_path / "saved").lost == {}
        assert pool.load(tmp_path / "saved").run("len(texts)").value == 3000


def test_what_waited_for_a_killed_client_is_freed(open_server):
    def resident():
        return open_server.metric("process_resident_memory_bytes")

    uri, sizes = f"ws://127.0.0.1:{open_server.port}/v1/session", []
    for _ in range(6):
        with connect(uri, subprotocols=["stepbox.v1"], max_queue=0, close_timeout=0) as socket:
            socket.send(cbor2.dumps(["call", 1, "open", [OPEN, None]]))
            socket.recv(PATIENCE)
            socket.send(cbor2.dumps(step(b"open('f', 'wb').write(bytes(20 << 20))")))
            socket.recv(PATIENCE)
            for number in range(2, 6):
                socket.send(cbor2.dumps(["call", number, "read_file", [b"f"]]))
            sizes.append(resident())
            time.sleep(0.3)  # For the replies to be made.
        assert eventually(lambda: open_server.metric("stepbox_sessions") == 0)
    assert eventually(lambda: resident() - sizes[0] < 100 << 20)


@pytest.mark.slow
def test_a_client_that_froze_while_it_was_sent_output_loses_its_session(server, raw):
    raw.send(cbor2.dumps(step(b"while print('x' * 9999) is None: pass", live_output=True)))
    assert any(eventually(lambda: server.metric("stepbox_sessions") == 1) for _ in range(4))
