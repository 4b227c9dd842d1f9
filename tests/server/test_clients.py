"""What users put on top of a server: MCP clients, agents, and the rest of a pool."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from server import TOKEN
from skips import since_python

needs_mcp = since_python(3, 11, why="the MCP SDK needs Python 3.11")


@needs_mcp
def test_the_mcp_sdk_runs_steps_and_another_client_leaving_ends_none(open_server):
    import mcp

    async def talk():
        async with mcp.Client(open_server.url + "/mcp") as client:
            first = await client.call_tool("run_code", {"code": "x = 6"})
            async with mcp.Client(open_server.url + "/mcp") as other:
                assert (await other.call_tool("run_code", {"code": "x"})).is_error
            handle = first.content[0].text.split()[1]
            return await client.call_tool("run_code", {"code": "x * 7", "session": handle})

    assert asyncio.run(talk()).content[0].text.endswith("\n42")


@needs_mcp
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_a_node_script_runs_steps_over_mcp(server):
    script = Path(__file__).with_name("mcp_step.mjs")
    assert subprocess.check_output(["node", script, server.url, TOKEN]).endswith(b"\n42\n")


def test_a_protected_agent_runs_on_the_server_with_its_tools_here(pool):
    from smolagents import CodeAgent, tool
    from smolagents.models import ChatMessage, Model

    from stepbox.integrations.smolagents import protect

    @tool
    def client_pid() -> int:
        """The process in which tools run."""
        return os.getpid()

    steps = iter(["pid = client_pid() + base", "final_answer([pid - base, sqrt(4)])"])

    class Scripted(Model):
        def generate(self, messages, **options):
            return ChatMessage(role="assistant", content=f"<code>{next(steps)}</code>")

    with protect(CodeAgent([client_pid], Scripted(), verbosity_level=-1), pool=pool) as agent:
        assert agent.run("task", additional_args={"base": 5}) == [os.getpid(), 2]


def test_scripts_files_and_maps(pool):
    script = pool.run_script(
        "exit(int(input()) + int(open('n').read()))", stdin="3", files={"n": "4"}
    )
    assert script.exit_code == 7
    assert [result.value for result in pool.map(f"{n} * 2" for n in range(5))] == [0, 2, 4, 6, 8]
    with pool.session() as session:
        session.write_file("in/caf\udce9", b"\0")
        [change] = session.run("import shutil; shutil.copy('in/caf\\udce9', 'out')").files
        assert (change.path, change.change, session.read_file("out")) == ("out", "created", b"\0")
        assert session.list_files() == ["in/caf\udce9", "out"]
        with pytest.raises(FileNotFoundError):
            session.read_file("missing")


def test_a_clients_files_count_against_the_disk_limit(pool):
    with pool.session() as session:
        for name in ("a", "a", "a", "b"):
            session.write_file(name, bytes(3 << 20))
        with pytest.raises(OSError, match=r"Limits\.disk"):
            session.write_file("c", bytes(3 << 20))


@pytest.mark.slow
def test_an_isolated_test_shares_files_and_callbacks_with_the_solution(pool):
    solution = "def save(path, f): open(path, 'w').write(f(PREFIX))"
    test = "def test_it():\n save('a', lambda text: text + 'b')\n assert open('a').read() == 'ab'"
    # More cases than may join one workspace.
    verdict = pool.judge(solution, [{"setup": "PREFIX = 'a'", "test": test}] * 34, each_test=True)
    assert verdict.passed and verdict.cases[-1].tests[0].name == "test_it"


def test_the_judge(pool):
    cases = [
        {"stdin": "2 3", "stdout": "5"},
        {"call": "add", "args": [2, 3], "returns": 6},
        {"test": "assert add(2, 3) == 5"},
    ]
    solution = "def add(a, b): return a + b\n"
    solution += "if __name__ == '__main__': print(add(*map(int, input().split())))"
    verdicts = [case.verdict for case in pool.judge(solution, cases).cases]
    assert verdicts == ["accepted", "wrong_answer", "accepted"]
