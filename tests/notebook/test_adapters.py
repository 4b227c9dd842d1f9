"""Each adapter passes a notebook's habits in, and its outputs and files out."""

import base64
import struct
import sys

import pytest

from skips import not_applicable

if sys.version_info < (3, 11):
    not_applicable("these frameworks need Python 3.11")

from mcp import MCPError, StdioServerParameters
from pydantic_ai import Agent

import stepbox
from integrations import test_langchain, test_mcp, test_openai_agents, test_pydantic_ai
from integrations.scripted import actions, code_agent
from server import Server
from stepbox.integrations import langchain, openai_agents
from stepbox.integrations.prompt import describe, observation
from stepbox.integrations.pydantic_ai import CodeMode
from stepbox.integrations.smolagents import StepboxExecutor, protect

pytestmark = pytest.mark.slow

DRAW = "from PIL import Image\nImage.new('RGB', (4000, 40)).show()\n"
CELL = f"""```python
%matplotlib inline
text = open('in.txt').read()
display(text)
open('out.txt', 'w').write(text.upper())
{DRAW}```"""
READ = "'hello'\n[1 image]\n[Files created: out.txt (5 B)]"

no_tracing = test_langchain.no_tracing


def size(png):
    return struct.unpack(">II", (base64.b64decode(png) if type(png) is str else png)[16:24])


def through_langchain(tool):
    text, image = test_langchain.run(tool, CELL)[0].content
    return text["text"], image["base64"]


def through_openai(tool):
    text, image = test_openai_agents.run(tool, CELL)[0]
    return text["text"], image["image_url"].partition(",")[2]


def through_pydantic_ai(mode):
    script = test_pydantic_ai.Script(CELL)
    (text,) = script.run(Agent(capabilities=[mode]))
    return text, script.parts[-1].content[-1].data


@pytest.mark.parametrize(
    ("make", "run"),
    [
        (langchain.StepboxTool, through_langchain),
        (openai_agents.StepboxTool, through_openai),
        (CodeMode, through_pydantic_ai),
    ],
)
def test_a_tool_is_a_notebook_with_files_in_and_out(make, run):
    seen = []
    tool = make(conversation=lambda _: "chat", on_result=lambda *given: seen.append(given))
    with pytest.raises(FileNotFoundError):
        tool.read_file("chat", "out.txt")
    with pytest.raises(ValueError):
        tool.write_file("chat", "../in.txt", "hello")
    tool.write_file("chat", "in.txt", "hello")
    text, png = run(tool)
    assert (text, size(png)) == (READ, (2000, 20))
    assert tool.read_file("chat", "out.txt") == b"HELLO"
    ((key, result),) = seen
    assert (key, size(result.outputs[1]["image/png"])) == ("chat", (4000, 40))
    tool.close()


def test_the_habits_can_be_turned_off_and_are_described():
    tool = langchain.StepboxTool(notebook=False)
    assert "SyntaxError" in tool.invoke({"code": "%pwd"})
    assert "display()" not in tool.description and "display()" in describe(notebook=True)
    tool.close()


def test_pydantic_ai_says_that_a_failure_has_no_pictures():
    (text,) = test_pydantic_ai.Script(DRAW + "1 / 0").run(Agent(capabilities=[CodeMode()]))
    assert "ZeroDivisionError" in str(text) and "not shown to you" in str(text)


def test_mcp_takes_files_and_links_to_those_that_are_made():
    async def conversation(caller, _):
        client = caller.client
        files = [
            {"path": "in.txt", "content": "hello"},
            {"path": "a/é #.bin", "content": "/wA=", "encoding": "base64"},
        ]
        reply = await client.call_tool("run_code", {"code": CELL, "files": files})
        text, image, link = reply.content
        caller.handle = reply.meta["stepbox"]["session"]
        assert (text.text, size(image.data)) == (f"session: {caller.handle}\n{READ}", (2000, 20))
        assert (link.name, link.mime_type, link.size) == ("out.txt", "text/plain", 5)
        assert base64.b64decode((await client.read_resource(link.uri)).contents[0].blob) == b"HELLO"

        moved = await caller.call("import os\nos.rename('a/é #.bin', 'a/b #é')\n42")
        facts = moved.structured_content
        assert (facts["error"], facts["state"], facts["text"][:3]) == (None, "kept", "42\n")
        (made,) = (file for file in facts["files"] if file["change"] == "created")
        assert (await client.read_resource(made["uri"])).contents[0].blob == "/wA="
        for uri in (link.uri + "x", "stepbox://s-0/out.txt"):
            with pytest.raises(MCPError, match="cannot be read"):
                await client.read_resource(uri)

        for file in ({"path": "../x", "content": ""}, files[1] | {"content": "not base64!"}):
            arguments = {"code": "ran = 1", "session": caller.handle, "files": [file]}
            assert (await client.call_tool("run_code", arguments)).is_error
        assert await caller.read("'ran' in dir()") == "False"

    test_mcp.converse(conversation)


def test_the_mcp_command_is_a_notebook_and_can_keep_images_back():
    async def conversation(caller, _):
        (text,) = (await caller.call("%matplotlib inline\n" + DRAW)).content
        assert text.text.endswith("[1 image]\nImages are not shown to you.")

    flags = ["-m", "stepbox", "mcp", "--no-images"]
    test_mcp.converse(conversation, StdioServerParameters(command=sys.executable, args=flags))


@pytest.mark.parametrize("images", [False, True])
@pytest.mark.parametrize("bare", [False, True])
def test_a_smolagents_model_sees_its_pictures_or_is_told_of_them(images, bare):
    steps = (DRAW, DRAW + "1 / 0", "print(1)", "final_answer(0)")
    options = {"additional_authorized_imports": ["PIL.*"]}
    if bare:
        agent = code_agent(*steps, executor=StepboxExecutor(images=images), **options)
    else:
        agent = protect(code_agent(*steps, **options), images=images)
    with agent:
        agent.run("Draw.")
    drawn, failed, plain, _ = actions(agent)
    for step in (drawn, failed):
        assert "[1 image]" in step.observations
        assert ("not shown to you" in step.observations) != images
        assert [each.size for each in step.observations_images or ()] == [(2000, 20)] * images
    assert not plain.observations_images and "image" not in plain.observations


def test_a_smolagents_answer_may_be_a_figure():
    code = "from matplotlib.figure import Figure\nf = Figure((1, 1))\nf.subplots()\nfinal_answer(f)"
    with protect(code_agent(code, additional_authorized_imports=["matplotlib.*"])) as agent:
        assert min(agent.run("Draw.").to_raw().size) > 50


def test_a_remote_session_gives_the_same_outputs_and_text(notebook):
    with Server() as server, stepbox.connect(server.url) as pool:
        remote = pool.session(notebook=True)
        results = []
        for session in (remote, notebook):
            session.write_file("in.txt", "hello")
            code = "print('a')\ndisplay({'a/b+json': [1.5]}, raw=True)\nprint('b')\n"
            results.append(session.run(CELL.replace("text = ", code + "text = ")))
    far, near = results
    assert observation(far) == observation(near) and str(far).endswith(READ)
    assert far.outputs[:2] == near.outputs[:2] and far.images == near.images
