"""Namespaces in named sessions, which outlast their callers."""

import contextlib

import pytest

import stepbox
from integrations.code_mode.upstreams import plain, tool, value
from server import Server
from stepbox.integrations.mcp import Servers


@pytest.fixture(params=["local", pytest.param("remote", marks=pytest.mark.slow)])
def pool(request, tmp_path):
    with contextlib.ExitStack() as stack:
        if request.param == "local":
            yield stack.enter_context(stepbox.Pool(store=tmp_path / "store"))
        else:
            server = stack.enter_context(Server("--jobs=1", "--store", tmp_path / "store"))
            yield stack.enter_context(stepbox.connect(server.url))


def test_variables_and_a_waiting_call_outlast_letting_go(pool, tmp_path):
    def approve(name, arguments):
        if not stepbox.current_call().is_resumed:
            raise stepbox.Pause(name)
        return True

    entry = plain(tmp_path, ["echo", tool("wipe", annotations={"destructiveHint": True})])
    with Servers({"servers": {"time": entry}}, approve=approve) as servers:
        with pool.attach("a", tools=servers) as session:
            value(session, "clock = time\nimport time")
        with pool.attach("a", tools=servers) as session:
            paused = session.run("time.sleep(0)\nclock.echo()\nclock.wipe()['made']")
            assert paused.error.kind == "paused"
        with pool.attach("a", tools=servers) as session:
            assert session.resume().value == ["echo", "wipe"]
