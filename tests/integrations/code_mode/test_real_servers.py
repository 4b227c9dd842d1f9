"""The SDK's client, `stepbox mcp` or `stepbox serve`, and servers that others wrote."""

import asyncio
import contextlib
import json
import re
import sqlite3
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters, types

from integrations.code_mode import crm
from integrations.code_mode.upstreams import HERE, behind_token, plain, serving, tool

SQLITE = HERE.parents[2] / "build/old-sdk/bin/mcp-server-sqlite"
JOIN = """
import ast, asyncio, re
log = git.git_log(repo_path={repo!r}, max_count=1)
account = crm.find_account(re.search(r"Ship to (\\w+)", log)[1])
meeting, rows = await asyncio.gather(
    time.convert_time("UTC", "09:00", account["zone"]),
    sqlite.read_query(f"SELECT sum(n) AS n FROM orders WHERE account = {{account['id']}}"),
)
account["name"], meeting["target"]["datetime"][11:16], ast.literal_eval(rows)
"""


def module(name, *arguments):
    return {"command": sys.executable, "args": ["-m", name, *arguments]}


def test_one_step_joins_three_servers_and_one_over_http_with_a_token(tmp_path):
    if not SQLITE.exists():
        pytest.skip("needs `make build/old-sdk/ready`")
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript(
            "create table orders(account, n); insert into orders values (7, 2), (7, 3), (8, 1)"
        )
    git = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    (tmp_path / "staged").touch()
    for words in (["init"], ["commit", "--allow-empty", "-m", "Ship to Acme"], ["add", "staged"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    questions = []

    async def decline(_, question):
        questions.append(question.message)
        return types.ElicitResult(action="decline")

    async def main(settings, codes):
        words = ["-m", "stepbox", "mcp", "--servers", str(settings), "--server-timeout", "200"]
        program = StdioServerParameters(
            command=sys.executable, args=words, env={"TOKEN": "hunter2"}
        )
        async with Client(program, elicitation_callback=decline) as client:
            replies = [await client.call_tool("run_code", {"code": code}) for code in codes]
            prompt = (await client.list_tools()).tools[0].description
            return [prompt, *(reply.structured_content["text"] for reply in replies)]

    with serving(lambda _: behind_token(crm.make().streamable_http_app(), "hunter2")) as url:
        entries = {
            "git": module("mcp_server_git"),
            "time": module("mcp_server_time"),
            "sqlite": {"command": str(SQLITE), "args": ["--db-path", "${workspaceFolder}/shop.db"]},
            "crm": {"url": f"{url}/mcp", "headers": {"Authorization": "Bearer ${env:TOKEN}"}},
        }
        (settings := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
        codes = [
            JOIN.format(repo=str(tmp_path)),
            f"git.git_reset({str(tmp_path)!r})",
        ]
        prompt, joined, reset = asyncio.run(main(settings, codes))
    assert joined == "('Acme', '18:00', [{'n': 5}])"
    assert "def git.git_log(repo_path: str" in prompt and "hunter2" not in prompt
    assert "the user declined it" in reset and "git.git_reset?" in questions[0]
    assert subprocess.check_output([*git, "diff", "--cached", "--name-only"]) == b"staged\n"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_serve_gives_its_mcp_clients_the_servers_and_asks_them(tmp_path, mode):
    entry = plain(tmp_path, [tool("echo"), tool("wipe", annotations={"destructiveHint": True})])
    (settings := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry}}))
    words = [
        "serve",
        "--port",
        "0",
        "--servers",
        settings,
        "--ask-tool",
        "a.echo",
        "--allow-tool",
        "a.wipe",
    ]
    questions = []

    async def accept(_, question):
        questions.append(question.message)
        return types.ElicitResult(action="accept")

    async def main(url):
        async with Client(url, mode=mode, elicitation_callback=accept) as client:
            return await client.call_tool("run_code", {"code": "a.wipe()\na.echo()['made']"})

    command = [sys.executable, "-m", "stepbox", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stderr.readline())[0]
            reply = asyncio.run(main(f"{url}/mcp"))
        finally:
            server.terminate()
    assert reply.structured_content["text"] == "['wipe', 'echo']"
    assert questions == ["Allow this call of a.echo?"]
