"""Session.exec."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import stepbox
from processes import eventually, is_alive
from server import Server
from stepbox import Limits, Policy
from stepbox.integrations.prompt import describe


def test_a_line_goes_to_the_shell_and_a_list_to_no_shell(session):
    result = session.exec("echo $((6 * 7)) {a,b}; echo wrong >&2")
    assert (result.stdout, result.stderr, result.exit_code) == ("42 a b\n", "wrong\n", 0)
    assert (result.ok, result.value, result.state) == (True, None, "kept")
    words = ["printf", "[%s]", "$HOME", "", "a b", Path("é")]
    assert session.exec(words).stdout == "[$HOME][][a b][é]"
    assert session.exec("").exit_code == 0


@pytest.mark.parametrize(
    ("command", "code", "kind", "type_name"),
    [
        ("exit 3", 3, "exit", None),
        ("kill $$", -signal.SIGTERM, "crash", None),
        ("no-such-program", 127, "exit", None),
        (["no-such-program"], 127, "exit", "FileNotFoundError"),
        (["./plain"], 126, "exit", "PermissionError"),
    ],
)
def test_each_ending_is_a_result(session, command, code, kind, type_name):
    session.write_file("plain", "#!/bin/sh\n")
    result = session.exec(command)
    assert (result.exit_code, result.error.kind, result.error.type) == (code, kind, type_name)
    assert (result.error.cause == "not_started") == (type_name is not None)
    assert "variables" not in str(result)


def test_input_folder_and_variables(session, sh):
    assert sh("cat") == ""
    assert sh(["wc", "-c"], stdin=bytes(3_000_000)) == "3000000"
    assert sh("cat", stdin="é") == "é"
    session.write_file("a/b", "")
    assert (sh("ls", cwd="a"), sh("pwd", cwd="/usr")) == ("b", "/usr")
    assert sh("echo $A $LANG", env={"A": "x=1", "LANG": "C"}) == "x=1 C"
    missing = session.exec("true", cwd="missing")
    assert (missing.exit_code, missing.error.type) == (126, "FileNotFoundError")
    assert session.exec(["true"], env={"PATH": "/nowhere"}).exit_code == 127


def test_it_neither_sees_nor_changes_what_steps_do(session, sh):
    code = """
import os, signal
kept = 42
os.mkdir('inner'), os.chdir('inner'), os.putenv('A', '1'), os.set_inheritable(os.dup(1), True)
signal.signal(signal.SIGTERM, signal.SIG_IGN), signal.pthread_sigmask(signal.SIG_BLOCK, [2])
"""
    session.run(code).raise_for_error()
    assert sh("pwd; echo [$A]").split() == [str(session.workspace), "[]"]
    assert sh(["grep", "-cE", r"^Sig(Ign|Blk):\s0+$", "/proc/self/status"]) == "2"
    listing = "import os; print(*filter(os.path.exists, range(100)))"
    assert sh(["python", "-c", listing]).split() == ["0", "1", "2"]
    assert session.exec("sleep 60", limits=Limits(timeout=0.1)).error.kind == "timeout"
    assert session.run("kept").value == 42


def test_it_is_a_step(make_session):
    heard = []
    session = make_session(on_output=lambda stream, text: heard.append((stream, text)))
    assert session.exec("echo a > f; echo b").files == [stepbox.FileChange("f", "created", 2)]
    assert heard == [("stdout", "b\n")]
    assert "<step 2>" in str(session.run("1 / 0").error)
    cut = session.exec("seq 10000", limits=Limits(output=20))
    assert cut.stdout.endswith("10000\n") and "Limits.output" in cut.warnings[0]


def test_it_leaves_a_paused_step_as_it_is(make_session):
    def pay():
        if not stepbox.current_call().is_resumed:
            raise stepbox.Pause()
        return "paid"

    session = make_session(tools={"pay": pay})
    session.run("pay()")
    assert session.exec("true").warnings == []
    assert session.resume().value == "paid"


@pytest.mark.parametrize("rollback", [True, False])
def test_a_cancel_ends_it(make_session, rollback):
    session = make_session(rollback=rollback)
    session.run("kept = 42")
    mark = session.workspace / "pid"
    canceller = threading.Thread(target=lambda: (eventually(mark.exists), session.cancel()))
    canceller.start()
    result = session.exec("sleep 60 & echo $! > new; mv new pid; wait")
    canceller.join()
    assert (result.error.kind, result.exit_code) == ("cancelled", None)
    assert not is_alive(int(mark.read_text()))
    assert session.run("kept").value == 42


def test_a_command_can_be_undone(make_session):
    session = make_session(rollback="all")
    session.exec("echo first > a").raise_for_error()
    hung = session.exec("echo second > a; touch b; sleep 60", limits=Limits(timeout=1))
    assert (hung.error.kind, hung.files, session.list_files()) == ("timeout", [], ["a"])
    checkpoint = session.checkpoint()
    session.exec("rm a").raise_for_error()
    session.restore(checkpoint)
    assert session.exec("cat a").stdout == "first\n"


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"command": []}, ValueError),
        ({"command": b"true"}, TypeError),
        ({"command": ["echo", 1]}, TypeError),
        ({"command": "a\0"}, ValueError),
        ({"command": ["a\0b"]}, ValueError),
        ({"command": "true", "env": {"A=B": "1"}}, ValueError),
        ({"command": "true", "env": {"A": 1}}, TypeError),
        ({"command": "true", "cwd": 1}, TypeError),
    ],
)
def test_the_callers_mistakes_raise(session, arguments, fault):
    with pytest.raises(fault):
        session.exec(**arguments)


def test_it_needs_processes(pool):
    with stepbox.Session() as session, pytest.raises(ValueError, match=r"Policy\(shell=True\)"):
        session.exec("true")
    for policy in (Policy(processes=True), Policy(shell=True, confinement="off")):
        with stepbox.Session(policy=policy) as session:
            assert session.exec("exit 4").exit_code == 4
    with pytest.raises(ValueError, match="shell"):
        pool.session(policy=Policy(processes=True))


def test_the_policy():
    assert Policy(shell=True).processes
    assert "shell" not in repr(Policy(processes=True))
    with pytest.raises(TypeError, match="True or False"):
        Policy(shell="yes")
    assert "background jobs" in describe(policy=Policy(shell=True))


def test_async(pool):
    async def main():
        async with pool.async_session() as session:
            hung = asyncio.create_task(session.exec("sleep 60"))
            await asyncio.sleep(0.05)
            hung.cancel()
            return await session.exec(["cat"], stdin="42")

    assert asyncio.run(main()).stdout == "42"


def test_remote():
    with Server("--shell") as server, stepbox.connect(server.url) as pool:
        session = pool.session()
        result = session.exec(["sh", "-c", "cat; pwd; exit $A"], stdin="a", cwd="/", env={"A": "5"})
        assert (result.stdout, result.exit_code, result.error.cause) == ("a/\n", 5, "exit")
        assert "tmp" in session.protections


def test_a_server_that_knows_no_commands_is_sent_none():
    from stepbox._engine.messages import Command, StepRequest
    from stepbox._engine.remote.fields import FROM_CLIENT, FROM_SERVER
    from stepbox._engine.remote.records import Records

    request = StepRequest(b"true", Limits(), command=Command())
    with pytest.raises(ValueError, match="too old for a command"):
        Records(FROM_CLIENT, FROM_SERVER, 0, bytes).reduce(request, 1000)


def test_the_command_line():
    def run(*words):
        command = [sys.executable, "-m", "stepbox", "exec", *words]
        return subprocess.run(command, input="in", capture_output=True, text=True, timeout=120)

    done = run("sh", "-c", "cat; exit 7")
    assert (done.stdout, done.stderr, done.returncode) == ("in", "", 7)
    done = run("--json", "--timeout", "0.1", "-c", "sleep 60")
    assert (json.loads(done.stdout)["error"]["kind"], done.returncode) == ("timeout", 3)
