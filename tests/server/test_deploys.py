"""What clients see while a server stops, and when it is back."""

import http.client
import json
import re
import subprocess
import sys
import urllib.error
from pathlib import Path

import pytest
import trustme

import stepbox
from named import Shop, run
from processes import PATIENCE, eventually
from server import Server, direct, post
from skips import since_python
from stepbox import SessionLostError, UnavailableError

FRAMEWORK = since_python(3, 11, why="LangChain needs Python 3.11")


def begin_drain(server):
    server.process.terminate()
    assert eventually(lambda: "stopping" in server.log())


def test_in_a_drain_nothing_starts_but_clients_fetch_and_save(tmp_path):
    with Server("--jobs=1") as server, stepbox.connect(server.url) as pool:
        with pool.session(tools={"deploy": lambda: begin_drain(server)}) as session:
            assert session.run("deploy(); x = 1; open('f', 'w').write('data')").ok
            with pytest.raises(urllib.error.HTTPError, match="503") as health:
                direct.open(server.url + "/health")
            assert json.load(health.value)["status"] == "draining"
            assert post(server, {"code": "1", "language": "python"})[0] == 504
            for start in (lambda: session.run("1"), session.fork, pool.session):
                with pytest.raises(UnavailableError, match="shutting down"):
                    start()
            assert session.read_file("f") == b"data"
            assert session.save(tmp_path / "saved").warnings == []
        assert server.process.wait(PATIENCE) == 0
    with stepbox.Session.load(tmp_path / "saved") as session:
        assert session.run("x").value == 1


def test_a_refused_resume_is_still_pending_on_the_next_server(tmp_path):
    shop, flags = Shop(), ("--jobs=1", "--store", tmp_path)
    with Server(*flags) as server, stepbox.connect(server.url) as pool:
        with pool.attach("a", tools=shop.tools) as session:
            session.run("pay(quote())")
            begin_drain(server)
            with pytest.raises(UnavailableError):
                session.resume()
            assert session.pending.tool == "pay"
        server.process.wait(PATIENCE)
        with pytest.raises(UnavailableError, match="could be reached"):
            pool.attach("a", wait=0)
        with Server(*flags, "--port", server.port), pool.attach("a", tools=shop.tools) as session:
            assert (session.resume().warnings, shop.made) == ([], ["quote", 5])


def test_a_lost_connection_cancels_the_step_and_the_session_stays(pool):
    session = pool.attach("lost", tools={"cut": lambda: session._driver.engine._connection.close()})
    session.run("x = 1")
    with pytest.raises(SessionLostError, match="Attach the session again"):
        session.run("x = 2; cut(); sum(range(10**13))")
    assert run(pool, "lost", "x", wait=PATIENCE).value == 1
    session.close(), pool.delete("lost")


def test_without_a_store_the_client_tells_of_the_loss():
    with Server("--jobs=1") as server, stepbox.connect(server.url) as pool:
        run(pool, "a", "x = 1")
        server.process.kill(), server.process.wait()
        with Server("--jobs=1", "--port", server.port):
            assert "are gone" in run(pool, "a", "x").warnings[0]


@FRAMEWORK
@pytest.mark.parametrize("keeper", ["server", "tool", "nobody"])
def test_a_frameworks_conversation_goes_on_after_a_restart(tmp_path, keeper):
    from stepbox.integrations.langchain import StepboxTool

    def call(code):
        return tool.invoke({"code": code}, {"configurable": {"thread_id": 1}})

    flags = ["--jobs=1", *["--store", tmp_path] * (keeper == "server")]
    with Server(*flags) as server, stepbox.connect(server.url) as pool:
        options = {"store": tmp_path} if keeper == "tool" else {}
        tool = StepboxTool(pool=pool, tools={"crash": lambda: again.process.kill()}, **options)
        call("x = 1")
        begin_drain(server)
        if keeper == "tool":  # It learns of the drain from its next call, and saves.
            assert "did not run" in call("x = 2")
        server.process.wait(PATIENCE)
        with Server(*flags, "--port", server.port) as again:
            reply = call("x")
            assert "lost with its server" in reply if keeper == "nobody" else reply == "1"
            assert "may have run" in call("x = 3; crash(); sum(range(10**13))")
        with Server(*flags, "--port", server.port):
            reply = call("x")
            assert reply.startswith("Note:") and reply.endswith("\n1") == (keeper != "nobody")
            tool.close()


@pytest.mark.parametrize("has_tls", [False, True])
def test_the_dockerfiles_health_check_follows_the_flags(tmp_path, has_tls):
    text = (Path(__file__).parents[2] / "Dockerfile").read_text().replace("\\\n", "")
    text = text.replace("/tmp/stepbox-url", str(tmp_path / "url"))
    check, entry = map(json.loads, re.findall(r"^(?:HEALTHCHECK CMD|ENTRYPOINT) (.*)", text, re.M))
    trustme.CA().issue_cert("a.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    flags = [
        *entry[2:],
        "--host=127.0.0.1",
        "--token=t",
        *["--certfile", tmp_path / "pem"] * has_tls,
    ]
    command = [sys.executable, *check[1:]]
    with Server("--jobs=1", *flags):
        assert subprocess.run(command).returncode == 0
    assert subprocess.run(command, capture_output=True).returncode == 1
    assert float(entry[entry.index("--drain") + 1]) < 10  # Docker's own wait.


def test_a_kept_alive_connection_starts_no_program_in_a_drain():
    with Server("--jobs=1") as server, stepbox.connect(server.url) as pool, pool.session():
        kept = http.client.HTTPConnection("127.0.0.1", server.port)
        kept.request("GET", "/health"), kept.getresponse().read()
        begin_drain(server)
        kept.request("POST", "/run_code", json.dumps({"code": "1", "language": "python"}))
        reply = kept.getresponse()
        assert (reply.status, reply.getheader("connection")) == (504, "close")


@pytest.mark.parametrize(("path", "statuses"), [("/run_code", [504]), ("/mcp", [501, 503])])
def test_in_a_drain_a_large_request_gets_its_status_and_no_reset(path, statuses):
    with Server("--jobs=1") as server, stepbox.connect(server.url) as pool, pool.session():
        begin_drain(server)
        body = {"code": "#" * 20_000_000, "language": "python"}
        assert post(server, body, path)[0] in statuses


def test_a_smolagents_executor_goes_on_after_a_restart():
    from stepbox.integrations.smolagents import StepboxExecutor

    with Server("--jobs=1") as server, stepbox.connect(server.url) as pool:
        executor = StepboxExecutor([], pool=pool)
        executor.send_tools({}), executor.send_variables({"given": 2})
        executor("x = 1")
        server.process.kill(), server.process.wait()
        with pytest.raises(UnavailableError):
            executor("given")
        with Server("--jobs=1", "--port", server.port):
            reply = executor("given")
            assert reply.output == 2 and "new session" in reply.logs
            executor.cleanup()
