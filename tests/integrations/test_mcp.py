import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.client._memory import InMemoryTransport
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from integrations import agent_steps as steps
from processes import eventually
from stepbox import Limits, Pause, Policy, current_call
from stepbox.integrations.mcp import create_server


class Caller:
    """Keeps the handle of its session, as a model would."""

    def __init__(self, client):
        self.client = client
        self.handle = None

    async def call(self, code):
        reply = await self.client.call_tool("run_code", {"code": code, "session": self.handle})
        if reply.meta and "stepbox" in reply.meta:
            self.handle = reply.content[0].text.splitlines()[0].removeprefix("session: ")
        return reply

    async def read(self, code):
        return (await self.call(code)).content[0].text.removeprefix(f"session: {self.handle}\n")


def converse(conversation, server=None, **options):
    async def main():
        async with Client(server or create_server(**options)) as client:
            return await conversation(Caller(client), Caller(client))

    return asyncio.run(main())


def test_a_session_survives_a_runaway_step():
    async def conversation(caller, _):
        tools = {tool.name: tool for tool in (await caller.client.list_tools()).tools}
        assert set(tools) == {"run_code", "reset_session", "close_session"}
        steps.assert_described(tools["run_code"].description)
        replies = [await caller.call(code) for code in steps.THROUGH_A_RUNAWAY]
        assert [reply.is_error for reply in replies] == [False, True, False]
        assert replies[1].meta["stepbox"]["error"] == "timeout"
        steps.assert_recovered([reply.content[0].text for reply in replies])

    converse(conversation, tools=[steps.price], limits=steps.LIMITS)


def test_the_command_applies_its_flags_and_cleans_up():
    async def conversation(caller, _):
        assert "while" in await caller.read("while False: pass")
        assert await caller.read("import os\n_ = os.write(1, b'not JSON')") == "not JSON"
        assert await caller.read('{"looks": ["like JSON"]}') == "{'looks': ['like JSON']}"
        assert await caller.read("os.environ['COLOUR']") == "red"
        plot = await caller.call("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
        assert plot.content[1].mime_type == "image/png"
        assert plot.content[1].data.startswith(steps.PNG_IN_BASE64)
        return Path(await caller.read(steps.WORKSPACE))

    flags = ["-m", "stepbox", "mcp", "--deny", "while", "--env", "COLOUR=red", "--timeout", "120"]
    workspace = converse(conversation, StdioServerParameters(command=sys.executable, args=flags))
    assert eventually(lambda: not workspace.exists())


@pytest.mark.parametrize("flag", ["--idle-timeout=0", "--max-sessions=x"])
def test_the_command_refuses_a_bad_flag(flag):
    command = [sys.executable, "-m", "stepbox", "mcp", flag]
    ended = subprocess.run(command, capture_output=True, text=True, input="", timeout=60)
    assert (ended.returncode, ended.stdout) == (2, "")
    assert "above 0" in ended.stderr


def test_sessions_are_apart_and_can_be_reset_and_closed():
    async def conversation(first, second):
        await first.call("x = 1\nopen('file', 'w').close()")
        assert "NameError" in await second.read("x")
        await first.client.call_tool("reset_session", {"session": first.handle})
        assert "NameError" in await first.read("x")
        workspace = Path(await first.read(steps.WORKSPACE))
        assert (workspace / "file").exists()
        await first.client.call_tool("close_session", {"session": first.handle})
        assert not workspace.exists()
        second.handle = "made-up"
        assert "There is no session 'made-up'" in await second.read("1")

    converse(conversation)


def test_sessions_last_until_the_last_client_has_left():
    server = create_server()

    async def conversation(staying, _):
        await staying.call("x = 41")
        async with Client(server) as leaving:
            await leaving.list_tools()
        assert await staying.read("x + 1") == "42"
        return Path(await staying.read(steps.WORKSPACE))

    assert not converse(conversation, server).exists()


def test_the_annotations_say_what_the_code_can_reach(tmp_path):
    def hints(**options):
        tools = {tool.name: tool for tool in asyncio.run(create_server(**options).list_tools())}
        assert all(
            tool.title and tool.annotations.read_only_hint is False for tool in tools.values()
        )
        assert list(tools["run_code"].input_schema["properties"]) == ["code", "session", "files"]
        annotations = tools["run_code"].annotations
        return annotations.destructive_hint, annotations.open_world_hint

    assert hints() == hints(policy=Policy(read=tmp_path)) == (False, False)
    assert hints(workspace=tmp_path) == hints(policy=Policy(write=tmp_path)) == (True, False)
    assert hints(tools=[steps.price]) == hints(policy=Policy(network=True)) == (True, True)


def test_a_running_step_reports_progress_with_its_last_line():
    reports, printed, told = [], [], asyncio.Event()

    async def on_progress(progress, total, message):
        reports.append((progress, message))
        if [each for _, each in reports].count("half [0m way") == 2:
            told.set()

    async def wait():
        await asyncio.wait_for(told.wait(), 20)

    async def conversation(caller, _):
        arguments = {"code": "print('first\\nhalf\\x1b[0m way')\nwait()"}
        return await caller.client.call_tool("run_code", arguments, progress_callback=on_progress)

    assert not converse(conversation, tools=[wait], on_output=printed.append).is_error
    assert reports[-2][0] < reports[-1][0]
    assert "".join(printed).startswith("first\n")


def test_an_idle_session_expires_and_the_model_is_told():
    async def conversation(caller, _):
        # A step that is longer than the timeout is not idleness.
        workspace = Path(await caller.read(f"import time\ntime.sleep(0.3)\n{steps.WORKSPACE}"))
        assert workspace.is_absolute()
        assert eventually(lambda: not workspace.exists())
        assert "expired after 0.1 s" in await caller.read("1")

    converse(conversation, idle_timeout=0.1)


def test_an_idle_session_makes_room_but_a_busy_one_does_not():
    entered, leave = asyncio.Event(), asyncio.Event()

    async def hold():
        entered.set()
        await leave.wait()

    async def conversation(first, second):
        busy = asyncio.ensure_future(first.call("hold()"))
        await asyncio.wait_for(entered.wait(), 20)
        assert "all sessions are busy" in await second.read("1")
        leave.set()
        assert not (await busy).is_error
        assert await second.read("1") == "1"
        assert "to make room" in await first.read("1")

    converse(conversation, tools=[hold], max_sessions=1)


def test_a_cancelled_call_stops_its_step():
    entered = asyncio.Event()

    async def enter():
        entered.set()

    async def conversation(caller, _):
        await caller.call("kept = [1]")
        call = asyncio.ensure_future(caller.call(f"enter()\n{steps.RUNAWAY}"))
        await asyncio.wait_for(entered.wait(), 20)
        call.cancel()
        note, value = (await caller.read("kept")).splitlines()
        assert ("cancelled" in note, value) == (True, "[1]")

    converse(conversation, tools=[enter])


@pytest.mark.parametrize(
    "options", [{"timeout": 1}, {"limits": 1}, {"max_sessions": 0}, {"idle_timeout": "1"}]
)
def test_a_bad_option_is_refused_before_any_call(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        create_server(**options)


def test_the_example(capfd):
    steps.run_example("mcp_client.py")
    assert capfd.readouterr().out.split()[-1] == "243"


@pytest.mark.parametrize("absent", ["", "null", "None", "undefined"])
def test_an_argument_that_is_absent_may_be_spelt_as_text(absent):
    async def conversation(caller, _):
        arguments = {"code": "6 * 7", "session": absent, "files": absent}
        return await caller.client.call_tool("run_code", arguments)

    assert converse(conversation).structured_content["text"] == "42"


def test_the_streams_and_the_displays_share_the_stated_limit():
    code = """
import sys
for n in range(3000):
    print("out", n)
    print("err", n, file=sys.stderr)
for n in range(8):
    display(f"shown {n} " * 200)
1 / 0
"""
    text = converse(lambda caller, _: caller.read(code), limits=Limits(output=10_000))
    assert 10_000 < len(text) < 11_000 and text.count("cut here") == 2
    for kept in ("out 0\n", "err 0\n", "err 2999\n", "ZeroDivisionError"):
        assert kept in text


@pytest.mark.parametrize("version", HANDSHAKE_PROTOCOL_VERSIONS)
def test_a_client_gets_only_what_its_version_has(version):
    """The SDK's client always offers its newest version, so this one is written out."""
    told = asyncio.Event()

    async def slow():
        await told.wait()
        if not current_call().is_resumed:
            raise Pause("Sure?")

    async def main():
        heard = {}
        async with InMemoryTransport(create_server(tools=[slow])) as (incoming, outgoing):

            async def send(**message):
                parsed = jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
                await outgoing.send(SessionMessage(parsed))

            async def request(method, **params):
                await send(id=method, method=method, params=params)
                async for each in incoming:
                    message = each.message.model_dump(by_alias=True, exclude_unset=True)
                    if "result" in message:
                        return message["result"]
                    heard[message["method"]] = message["params"]
                    told.set()
                    if "id" in message:
                        await send(id=message["id"], result={"action": "accept"})

            about = {
                "capabilities": {"elicitation": {}},
                "clientInfo": {"name": "a", "version": "1"},
            }
            await request("initialize", protocolVersion=version, **about)
            await send(method="notifications/initialized")
            tools = (await request("tools/list"))["tools"]
            arguments = {"code": "open('out.csv', 'w').close()\nslow()"}
            call = {"name": "run_code", "arguments": arguments, "_meta": {"progressToken": 1}}
            return tools, await request("tools/call", **call), heard

    tools, reply, heard = asyncio.run(main())
    has_hints, has_links = version >= "2025-03-26", version >= "2025-06-18"
    extras = {key for tool in tools for key in tool} - {"name", "description", "inputSchema"}
    assert extras == {*["annotations"] * has_hints, *["title"] * has_links}
    assert ("message" in heard["notifications/progress"]) == has_hints
    assert ("structuredContent" in reply) == has_links == (not reply["isError"])
    assert set(heard.get("elicitation/create", ())) - {"_meta"} == (
        {"message", "requestedSchema"} if has_links else set()
    )
    kinds = {part["type"] for part in reply["content"]}
    assert kinds == {"text", *["resource_link"] * has_links}
    assert "out.csv" in reply["content"][0]["text"]
