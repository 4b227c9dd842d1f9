"""Who is let in, and what a client cannot get past."""

import http.client
import os
import random
import ssl
import subprocess
import sys
import time

import pytest
import trustme
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import stepbox
from server import TOKEN, Server
from stepbox import Limits, Policy, SandboxError
from stepbox._engine.messages import SessionSettings
from stepbox._engine.remote.client import RemoteEngine
from stepbox._host.runner import GradingRunner
from stepbox._model.ceilings import Ceilings


def status_of(server, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    try:
        connection.request(method, path, b"{}" if method == "POST" else None, headers)
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize("path", ["/run_code", "/run_jupyter", "/mcp", "/metrics", "/unknown"])
@pytest.mark.parametrize("authorization", [None, "Bearer wrong", "Bearer \xe9", "Basic !", TOKEN])
def test_a_route_needs_the_token(server, path, authorization):
    headers = {"Authorization": authorization} if authorization else {}
    assert status_of(server, path, "POST", **headers) == 401


def test_a_load_balancer_needs_no_token(server):
    assert [status_of(server, path) for path in ("/health", "/v1/ping")] == [200, 200]


@pytest.mark.parametrize(("token", "words"), [(None, "needs its token"), ("x", "token is wrong")])
def test_connect_says_why_it_was_refused(server, token, words):
    before = server.metric('stepbox_refusals_total{reason="token"}')
    with pytest.raises(SandboxError, match=words):
        stepbox.connect(server.url, token=token)
    assert server.metric('stepbox_refusals_total{reason="token"}') == before + 1
    assert TOKEN not in server.log()


@pytest.mark.parametrize("url", ["localhost:8080", "ftp://127.0.0.1", "http://"])
def test_connect_refuses_what_is_no_url(url):
    with pytest.raises(ValueError, match="no URL"):
        stepbox.connect(url)


def test_a_client_of_another_version_is_told_so(server):
    uri = f"ws://127.0.0.1:{server.port}/v1/session"
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with pytest.raises(InvalidStatus) as refusal:
        connect(uri, additional_headers=headers, subprotocols=["stepbox.v0"]).__enter__()
    assert b"speaks stepbox.v1" in refusal.value.response.body


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--host", "0.0.0.0"], "--allow-anyone"),
        (["--host", ""], "--allow-anyone"),
        (["--host", "0.0.0.0", "--token", ""], "not empty"),
        (["--max-request", "lots"], "no size"),
        (["--keyfile", "key.pem"], "needs --certfile"),
    ],
)
def test_a_server_with_bad_flags_does_not_start(flags, words):
    command = [sys.executable, "-m", "stepbox", "serve", "--port", "0", *flags]
    env = {name: value for name, value in os.environ.items() if name != "STEPBOX_TOKEN"}
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=30)
    assert done.returncode == 2 and words in done.stderr


def test_without_a_token_no_web_page_can_drive_it(open_server):
    assert status_of(open_server, "/metrics") == 200
    assert status_of(open_server, "/metrics", Host="rebound.example") == 403
    for path in ("/run_code", "/mcp"):
        for origin in ("https://page.example", "null", open_server.url):
            assert status_of(open_server, path, "POST", Origin=origin) == 403
    uri = f"ws://127.0.0.1:{open_server.port}/v1/session"
    with pytest.raises(InvalidStatus, match="403"):
        connect(uri, origin="https://page.example", subprotocols=["stepbox.v1"]).__enter__()


def test_a_library_may_name_the_server_as_its_origin(server, open_server):
    for each in server, open_server:
        uri, headers = (
            f"ws://127.0.0.1:{each.port}/v1/session",
            {"Authorization": f"Bearer {TOKEN}"},
        )
        options = {"subprotocols": ["stepbox.v1"], "additional_headers": headers}
        with connect(uri, origin=each.url, **options) as socket:
            assert socket.subprotocol == "stepbox.v1"
        with pytest.raises(InvalidStatus, match="403"):
            connect(uri, origin="http://127.0.0.1:1", **options).__enter__()


def test_a_token_in_the_url_is_unquoted():
    with Server("--jobs=1", "--token", "a/b+c=") as server:
        assert stepbox.connect(server.url.replace("//", "//:a%2Fb%2Bc%3D@")).spare == 1


def test_a_proxy_that_needs_a_missing_package_is_a_sandbox_error(monkeypatch, server):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("https_proxy", f"socks5://127.0.0.1:{server.port}")
    with pytest.raises(SandboxError, match="could be reached"):
        stepbox.connect(f"http://127.0.0.2:{server.port}")


def test_describe_tells_of_the_servers_policy_and_ceilings(server, pool):
    from stepbox.integrations.prompt import describe

    text = describe(pool=pool, limits=Limits(memory=None, timeout=5))
    for words in "1 GiB of memory", "5 seconds", "50 calls", str(server.granted), "`breakpoint`":
        assert words in text
    assert "`breakpoint`" in describe(pool=pool, policy=Policy())
    with stepbox.Pool(policy=Policy(imports=["math"])) as local:
        assert "only `math`" in describe(pool=local)


@pytest.fixture
def over_tls(tmp_path):
    """A server's URL, and a context that trusts it."""
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    authority.configure_trust(trusting)
    with Server("--certfile", tmp_path / "pem") as server:
        yield server.url, trusting


def test_tls(over_tls):
    url, trusting = over_tls
    with pytest.raises(SandboxError, match="certificate"):
        stepbox.connect(url)
    with stepbox.connect(url, ssl=trusting).session(tools={"f": abs}) as session:
        assert session.run("f(-3)").value == 3
        data = random.Random(0).randbytes(20_000_000)
        session.write_file("large", data)
        assert session.read_file("large") == data


def test_only_one_thread_at_a_time_is_inside_openssl(over_tls):
    url, trusting = over_tls
    inside, crowds = [], []

    def watched(call):
        def method(*arguments):
            inside.append(call)
            crowds.append(len(inside))
            try:
                time.sleep(0.002)
                return call(*arguments)
            finally:
                inside.remove(call)

        return method

    class Socket(ssl.SSLSocket):
        recv, send = watched(ssl.SSLSocket.recv), watched(ssl.SSLSocket.send)

    pool = stepbox.connect(url, ssl=trusting)
    trusting.sslsocket_class = Socket
    with pool.session(tools={"f": abs}) as session:
        assert session.run("f(-3)").value == 3
    assert max(crowds) == 1


def test_no_limit_can_be_raised_and_the_result_says_so(pool):
    unlimited = Limits(tool_calls=None, memory=None)
    with pool.session(tools={"f": lambda: 1}, limits=unlimited) as session:
        result = session.run("while True: f()", limits=Limits(tool_calls=10**6))
        assert (result.error.kind, len(result.tool_calls)) == ("tool_calls", 50)
        assert result.warnings == ["The server allows no Limits.tool_calls above 50."]
        assert session.run("bytearray(2**31)").error.kind == "memory"
        lower = session.run("while True: f()", limits=Limits(tool_calls=3))
        assert (len(lower.tool_calls), lower.warnings) == (3, [])


def test_a_judged_step_keeps_to_its_timeout_too(pool):
    with pool.session(limits=Limits(timeout=0.3, total_timeout=20)) as session:
        result = GradingRunner(session).run("sum(range(10**13))", is_last=False)
        assert "0.3 s" in result.error.message


def test_no_policy_can_be_widened(server, pool, tmp_path):
    (server.granted / "inside").mkdir(exist_ok=True)
    for policy in (
        Policy(read=tmp_path),
        Policy(read=server.granted / "inside"),
        Policy(write=server.granted),
        Policy(network=True),
        Policy(confinement="off"),
        Policy(env={"LD_PRELOAD": "x"}),
    ):
        # Past the front, which would refuse some of these itself.
        with pytest.raises(ValueError, match="server"):
            pool._engines.open(SessionSettings(Limits(), policy, None, True))
    listing = f"import os; os.listdir({str(server.granted)!r})"
    with pool.session() as granted, pool.session(policy=Policy()) as narrower:
        assert granted.run(listing).value == ["inside"]
        assert narrower.run(listing).error.type == "PermissionError"
        assert narrower.run("breakpoint()").error.kind == "policy"


@pytest.mark.parametrize(
    ("ours", "asked", "both"),
    [
        (None, ["a"], ("a",)),
        (["a"], None, ("a",)),
        (["a", "b.*"], ["*"], ("a", "b.*")),
        (["a", "b.*"], ["a.*", "b.c", "bc", "d"], ("b.c", "a")),
    ],
)
def test_imports_are_those_that_both_sides_allow(ours, asked, both):
    assert Ceilings(Limits(), Policy(imports=ours)).narrow(Policy(imports=asked)).imports == both


def test_a_workspace_cannot_be_grown_by_session_after_session(pool):
    with pool.session() as owner:
        for _ in range(32):
            pool.session(workspace=owner.workspace).close()
        with pytest.raises(ValueError, match="at most 32"):
            pool.session(workspace=owner.workspace)


def test_no_client_reaches_anothers_session(server, pool, tmp_path):
    with pool.session() as mine, stepbox.connect(server.url, token=TOKEN) as other:
        mine.run("open('secret', 'w').write('mine')")
        with pool.session(workspace=mine.workspace) as sharing:
            assert sharing.run("open('secret').read()").value == "mine"
        for folder in (mine.workspace, tmp_path, server.granted):
            with pytest.raises(ValueError, match="another open session of this pool"):
                other.session(workspace=folder)
        settings = SessionSettings(Limits(), Policy(), str(mine.workspace), True)
        for key in ("", "guess"):
            with pytest.raises(ValueError, match="another open session"):
                RemoteEngine(other._engines, "open", settings, key)
        with pytest.raises(ValueError, match="no such fork"):
            RemoteEngine(other._engines, "adopt", "guess")
        with other.session() as theirs:
            peek = theirs.run(f"open({str(mine.workspace / 'secret')!r}).read()")
            assert peek.error.type == "PermissionError"


def test_a_ceiling_is_not_named_for_an_error_that_only_quotes_it(pool):
    with pool.session(limits=Limits(tool_calls=None)) as session:
        assert session.run("raise ValueError('(Limits.tool_calls)')").warnings == []
