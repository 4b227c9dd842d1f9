"""The settings file, as its users have it. The samples are model-written."""

import json
import subprocess
import sys

import pytest

from integrations.code_mode.upstreams import plain, value
from stepbox import Session
from stepbox.integrations.mcp import Servers
from stepbox.integrations.mcp._upstream.settings import Settings

VS_CODE = """\
// The project's servers.
{
  "inputs": [{"id": "api-key", "type": "promptString"}, {"id": "zone", "default": "UTC"}],
  "servers": {
    /* The address
       has two slashes. */
    "web": {
      "type": "http",
      "url": "https://example.com/mcp?a=/*b*/,]", // So has a comment.
      "headers": {"Authorization": "Bearer ${input:api-key}"},
    },
    "local": {
      "type": "stdio",
      "command": "${userHome}/bin/tool",
      "args": ["${workspaceFolder}${/}data", "${input:zone}", "${env:COLOUR}", 8080, "é \\"q\\":"],
      "env": {"PORT": 80, "DEBUG": true, "SIZE": "${ABSENT:-big}", "SHADE": "dark ${FROM_FILE}"},
      "envFile": "${workspaceFolder}/.env",
      "gallery": true,
    },
    "off": {"command": "${ABSENT}", "disabled": true},
    "also off": {"enabled": false},
  },
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_projects_file_is_read_as_its_editor_reads_it(tmp_path, monkeypatch, encoding, newline):
    for name, text in {"STEPBOX_INPUT_API_KEY": "k\n", "COLOUR": "red", "HOME": "/home/me"}.items():
        monkeypatch.setenv(name, text)
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text("# Keys.\nexport FROM_FILE='blue'\n")
    (tmp_path / ".vscode/mcp.json").write_text(VS_CODE, encoding, newline=newline)
    web, local = Settings(tmp_path / ".vscode/mcp.json").entries.values()
    assert web.url == "https://example.com/mcp?a=/*b*/,]"
    assert web.headers == {"Authorization": "Bearer k"}
    assert (local.command, local.cwd) == ("/home/me/bin/tool", str(tmp_path))
    assert local.args == [f"{tmp_path}/data", "UTC", "red", "8080", 'é "q":']
    expected = {"PORT": "80", "DEBUG": "true", "SIZE": "big", "SHADE": "dark blue"}
    assert local.env.items() >= {**expected, "FROM_FILE": "blue"}.items()


@pytest.mark.parametrize(
    "wrap", ['{"mcpServers": %s, "other": 1}', '{"mcp": {"servers": %s}}', '{"mcp.servers": %s}']
)
def test_each_clients_section_is_found(tmp_path, monkeypatch, wrap):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mcp.json").write_text(wrap % '{"a": {"command": "no-such-npx -y \'a b\'"}}')
    entry = Settings("~/mcp.json").entries["a"]
    assert (entry.command, entry.args, entry.cwd) == ("no-such-npx", ["-y", "a b"], None)


def test_a_server_gets_its_arguments_folder_and_only_its_tools_that_are_on(tmp_path):
    entry = plain(tmp_path, ["echo", "wipe"])
    entry["args"].append("Authorization:${AUTH}")
    entry |= {"env": {"AUTH": "Bearer 1"}, "cwd": str(tmp_path), "disabledTools": ["wipe"]}
    with Servers({"servers": {"a": entry}}) as servers, Session(tools=servers) as session:
        facts = value(session, "a.echo()")
        assert (facts["argv"], facts["cwd"]) == (["Authorization:Bearer 1"], str(tmp_path))
        assert session.run("a.wipe()").error.type == "AttributeError"


@pytest.mark.parametrize(
    ("lines", "line", "told"),
    [
        ('"command": "x"\n"args": []', 6, "Expecting ',' delimiter"),
        ('"command": "C:\\Users\\hunter2"', 5, "Invalid \\escape"),
        ("\"command\": 'hunter2'", 5, "Expecting value"),
        ('"command": "x",\n"command": "y"', 6, "'command' is there twice"),
        (
            '"command": "x",\n"args": "hunter2"',
            6,
            "mcpServers.a.args: Input should be a valid list",
        ),
        ('"command": "x",\n"env": {\n"K": ["hunter2"]}', 7, "env.K"),
        ('"command": "x",\n"env": {\n"K": "hunter2${ABSENT}"}', 7, "environment variable ABSENT"),
        ('"command": "${input:my-key}"', 5, "variable STEPBOX_INPUT_MY_KEY"),
        ('"command": "${config:hunter2}"', 5, "no variable of the environment"),
        ('"command": "x",\n"envFile": "absent"', 6, "No such file"),
        ('"command": "x",\n"disabled": "true"', 6, "true or false"),
        ('"command": "x",\n"type": "http"', 6, '"stdio"'),
        ('"command": "x",\n"type": "websocket"', 6, "'sse'"),
        ('"command": "x", "url": "http://localhost"', 4, 'either "command" or "url"'),
        ('"args": []', 4, 'either "command" or "url"'),
        ('"url": "localhost/hunter2"', 5, "http://"),
        ('"url": "http://localhost:hunter2"', 5, "http://"),
        ('"url": "http://localhost",\n"headers": {"K": "hunter2\\nb"}', 6, "one line"),
        ('"url": "http://localhost",\n"auth": {"CLIENT_ID": "hunter2"}', 4, '"issuer"'),
    ],
)
def test_a_malformed_file_names_its_line_and_no_value(tmp_path, lines, line, told):
    path = tmp_path / "mcp.json"
    path.write_text(f'{{\n/* "a": 1,\n*/ "mcpServers": {{\n"a": {{\n{lines}\n}}}}}}')
    with pytest.raises(ValueError) as caught:
        Settings(path)
    assert str(caught.value).startswith(f"{path}, line {line},")
    assert told in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("data", "told"),
    [
        (b"", "line 1, column 1"),
        (b"[]", 'line 1: there is no "mcpServers"'),
        (b'{\n"servers": []}', "line 2, at servers"),
        (b'{"servers": {\n"a": "npx"}}', "line 2, at servers.a"),
        (b'{\n\n"caf\xe9": 1}', "line 3, column 5: Expecting UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_list_of_servers_is_refused(tmp_path, data, told):
    (tmp_path / "mcp.json").write_bytes(data)
    with pytest.raises(ValueError, match=told):
        Settings(tmp_path / "mcp.json")


def test_a_key_without_effect_is_reported(tmp_path, caplog):
    (tmp_path / "mcp.json").write_text('{"servers": {"a": {"command": "x",\n"autoApprove": []}}}')
    assert list(Settings(tmp_path / "mcp.json").entries) == ["a"]
    assert "line 2, at servers.a.autoApprove: this key is not used" in caplog.text


def test_stepbox_does_not_start_itself_from_its_own_entry(tmp_path, monkeypatch):
    path = tmp_path / "mcp.json"
    entries = {
        "direct": {"command": "stepbox", "args": ["mcp", "--servers", str(path)]},
        "joined": {"command": "stepbox", "args": ["mcp", f"--servers={path}"]},
        "wrapped": {"command": "start-stepbox.sh"},
    }
    path.write_text(json.dumps({"mcpServers": entries}))
    [wrapped] = Settings(path).entries.values()
    for name, text in wrapped.env.items():
        monkeypatch.setenv(name, text)
    with pytest.raises(ValueError, match="starts stepbox with this same file"):
        Settings(path)


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"timeout": "1"},
        {"ask": "b.*"},
        {"ask": "b*.wipe"},
        {"allow": ["echo"]},
        {"approve": 1},
    ],
)
def test_a_bad_option_is_refused_before_any_server_starts(tmp_path, options):
    entry = {"command": "touch", "args": [str(tmp_path / "started")]}
    with pytest.raises((TypeError, ValueError), match=r"timeout|pattern|approve"):
        Servers({"servers": {"a": entry}}, **options)
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize("command", ["mcp", pytest.param("serve", marks=pytest.mark.slow)])
def test_the_commands_name_the_line(tmp_path, command):
    (tmp_path / "mcp.json").write_text('{\n"servers": {"a": }}')
    words = [sys.executable, "-m", "stepbox", command, "--servers", "mcp.json"]
    words += ["--port", "0"] * (command == "serve")
    ended = subprocess.run(
        words, cwd=tmp_path, capture_output=True, text=True, input="", timeout=120
    )
    assert (ended.returncode, ended.stdout) == (2, "")
    assert "mcp.json, line 2, column 18: Expecting value" in ended.stderr
