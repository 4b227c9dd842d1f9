"""Servers that are slow, die, hang or want a token."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import urllib.parse

import pytest
from starlette.responses import RedirectResponse

from integrations.code_mode import crm
from integrations.code_mode.upstreams import (
    CRM,
    behind_token,
    failure,
    plain,
    serving,
    session_over,
    value,
)
from processes import eventually
from stepbox import Limits, Policy, Session
from stepbox.integrations.mcp import Servers
from stepbox.integrations.prompt import describe


def is_gone(pid):
    return not os.path.exists(f"/proc/{pid}")


def test_a_server_killed_in_mid_call_is_an_exception_and_the_next_call_works(tmp_path):
    mark = tmp_path / "called"
    with session_over({"crm": CRM}) as session:
        pid = int(value(session, "crm.process()").split()[0])
        killer = threading.Thread(target=lambda: eventually(mark.exists) and os.kill(pid, 9))
        killer.start()
        code = f"""
try:
    crm.stall({str(mark)!r})
except ConnectionError as fault:
    told = str(fault)
told, crm.process()
"""
        told, process = value(session, code)
        killer.join()
    assert "crm.stall, which may have acted" in told
    assert process.split() != [str(pid), "True"] and process.endswith("True")


def test_a_server_that_died_while_idle_costs_no_call(tmp_path, caplog):
    with session_over({"a": plain(tmp_path)}) as session:
        os.kill(pid := value(session, "a.echo()['pid']"), signal.SIGKILL)
        assert eventually(lambda: "'a' has gone" in caplog.text)
        assert value(session, "a.echo()['pid']") != pid


def test_a_server_that_hangs_costs_only_its_own_calls_and_is_replaced(tmp_path):
    with session_over({"a": plain(tmp_path), "b": plain(tmp_path)}, timeout=2) as session:
        pid, other = value(session, "a.echo()['pid'], b.echo()['pid']")
        told = failure(session, f"a.echo(wait_for={str(tmp_path / 'never')!r})")
        assert told.startswith("TimeoutError: a.echo gave no answer within 2 s")
        assert value(session, "b.echo()['pid']") == other
        assert eventually(lambda: session.run("a.echo()").ok)
        assert is_gone(pid)


def test_a_server_at_work_on_a_cancelled_call_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("stepbox.integrations.mcp._upstream.connection._LONGEST_CHECK", 0.01)
    gate = tmp_path / "gate"
    with session_over({"a": plain(tmp_path)}) as session:
        pid = value(session, "a.echo()['pid']")
        slow = session.run(f"a.echo(wait_for={str(gate)!r})", limits=Limits(tool_timeout=0.2))
        assert slow.error.type == "TimeoutError"
        threading.Timer(0.5, gate.touch).start()
        assert value(session, "a.echo()['pid']") == pid


def test_a_slow_start_delays_only_that_servers_calls(tmp_path):
    gate = tmp_path / "gate"
    entries = {"slow": plain(tmp_path, gate=str(gate)), "quick": plain(tmp_path)}
    with Servers({"mcpServers": entries}) as servers, Session(tools=servers) as session:
        assert value(session, "quick.echo()['name']") == "echo"
        assert "slow (0) It is still starting" in describe(tools=servers)
        found = value(session, "search_tools('echo')")
        assert found.startswith("# slow: It is still starting") and "def quick.echo" in found
        gate.touch()
        assert value(session, "slow.echo()['name']") == "echo"
        assert "def slow.echo" in describe(tools=servers)


def test_a_server_that_cannot_start_says_why_and_is_tried_again(tmp_path):
    entries = {
        "absent": {"command": str(tmp_path / "later"), "args": ["hunter2"]},
        "quits": {"command": "false"},
        "endless": plain(tmp_path, endless=True),
        "fine": plain(tmp_path),
    }
    with Servers({"mcpServers": entries}) as servers, Session(tools=servers) as session:
        assert {name: text.partition(": ")[2] for name, text in servers.wait().items()} == {
            "absent": "its command cannot be run (No such file or directory)",
            "quits": "it ended the connection",
            "endless": "its list of tools has no end",
        }
        assert failure(session, "absent.echo()").startswith("ConnectionError")
        assert "quits (0) It is not available: it ended" in describe(tools=servers)
        words = " ".join([entries["fine"]["command"], *entries["fine"]["args"]])
        (tmp_path / "later").write_text(f"#!/bin/sh\nexec {words}\n")
        (tmp_path / "later").chmod(0o755)
        assert value(session, "absent.echo()['name']") == "echo"


def test_a_server_that_dies_of_a_newer_versions_first_request_is_reached(tmp_path):
    with session_over({"a": plain(tmp_path, fragile=True)}) as session:
        assert value(session, "a.echo()['name']") == "echo"


def test_closing_ends_the_processes_and_later_calls_say_so(tmp_path):
    servers = Servers({"mcpServers": {"a": plain(tmp_path)}})
    with Session(tools=servers) as session:
        pid = value(session, "a.echo()['pid']")
        servers.close()
        servers.close()
        assert is_gone(pid)
        assert failure(session, "a.echo()") == "ConnectionError: the server a has been closed"


@pytest.mark.slow
def test_a_program_that_never_closes_them_ends_quietly(tmp_path):
    program = f"""
import stepbox
from stepbox.integrations.mcp import Servers
servers = Servers({{"servers": {{"a": {plain(tmp_path)}}}}})
print(stepbox.run("a.echo()['pid']", tools=servers).value)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, b"")
    assert is_gone(int(ended.stdout))


def test_a_servers_secrets_stay_in_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTS_OWN", "hunter3")
    with session_over({"a": {**plain(tmp_path), "env": {"KEY": "hunter2"}}}) as session:
        facts = value(session, "a.echo()")
        assert facts["env"]["KEY"] == "hunter2" and "HOSTS_OWN" not in facts["env"]
        assert "hunter" not in value(session, "import os\nstr(os.environ)")
        assert "PermissionError" in failure(session, f"open('/proc/{facts['pid']}/environ')")


def test_a_session_that_could_read_the_secrets_is_refused(tmp_path):
    for name in ("settings", "keys", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "keys/.env").write_text("KEY=hunter2")
    entries = '{"a": {"command": "false", "envFile": "../keys/.env"}, "b": {"url": "%s"}}'
    with serving(lambda _: crm.make().streamable_http_app()) as url:
        (path := tmp_path / "settings/mcp.json").write_text('{"servers": %s}' % (entries % url))
        with Servers(path) as servers:
            for options, named in [
                ({"workspace": path.parent}, "mcp.json"),
                ({"policy": Policy(read=tmp_path / "keys")}, ".env"),
                ({"policy": Policy(read=os.environ["XDG_STATE_HOME"])}, "oauth"),
            ]:
                with pytest.raises(ValueError, match=f"the code could read .*{named},"):
                    Session(tools=servers, **options)
            with Session(tools=servers, workspace=tmp_path / "other") as session:
                assert "PermissionError" in failure(session, f"open({str(path)!r})")


def test_http_takes_a_token_and_large_results_and_names_no_secret(caplog):
    with serving(lambda _: behind_token(crm.make().streamable_http_app(), "right")) as url:
        entries = {
            name: {"url": f"{url}/mcp?key=hunter2", "headers": {"Authorization": f"Bearer {name}"}}
            for name in ("right", "hunter2_")
        }
        entries["wrong"] = entries.pop("hunter2_")
        with session_over(entries) as session:
            assert value(session, "len(right.export(3_000_000))") == 3_000_000
            assert failure(session, "wrong.export(1)").endswith("it answered with HTTP status 401")
    assert "status 401" in caplog.text and "hunter2" not in caplog.text


def test_a_redirect_does_not_show_the_code_the_address():
    def app(url):
        inner = crm.make().streamable_http_app(streamable_http_path="/hunter2")
        elsewhere = RedirectResponse(url.replace("127.0.0.1", "localhost") + "/hunter2")

        async def moving(scope, receive, send):
            is_call = (b"mcp-method", b"tools/call") in scope.get("headers", ())
            await (elsewhere if is_call else inner)(scope, receive, send)

        return moving

    with serving(app) as url, session_over({"a": {"url": f"{url}/hunter2"}}) as session:
        assert failure(session, "a.export(1)").endswith("its server has moved to another address")


def test_a_malformed_list_of_tools_names_its_place(tmp_path):
    with session_over({"a": plain(tmp_path, ["echo", {"name": "odd"}])}) as session:
        assert failure(session, "a.echo()").endswith("tools.1.inputSchema: Field required")


def older(app):
    """As a server from before `server/discover`, which keeps sessions."""

    async def refusing(scope, receive, send):
        from starlette.responses import PlainTextResponse

        is_probe = (b"mcp-method", b"server/discover") in scope.get("headers", ())
        await (PlainTextResponse("no", 400) if is_probe else app)(scope, receive, send)

    return refusing


@pytest.mark.parametrize("version", [lambda app: app, older], ids=["new", "older"])
def test_an_http_server_that_restarts_is_reached_again(version):
    def app(_):
        return version(crm.make().streamable_http_app())

    with contextlib.ExitStack() as first:
        url = first.enter_context(serving(app))
        port = urllib.parse.urlsplit(url).port
        with session_over({"crm": {"url": f"{url}/mcp"}}) as session:
            assert value(session, "crm.export(1)") == "x"
            first.close()
            with serving(app, port):
                assert value(session, "crm.export(2)") == "xx"
            assert failure(session, "crm.export(3)").startswith("ConnectionError")
            with serving(app, port):
                assert value(session, "crm.export(4)") == "xxxx"


@pytest.mark.parametrize("given", [{"type": "sse"}, {}])
def test_the_older_http_transport_is_spoken(given):
    with (
        serving(lambda _: crm.make().sse_app()) as url,
        session_over({"crm": {"url": f"{url}/sse", **given}}) as session,
    ):
        assert value(session, "crm.export(2)") == "xx"
