"""The file: it is written whole or not at all, and a bad or forged one gains nothing."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stepbox
from processes import eventually
from saving import edit_header, edit_index, join, split
from server import Server
from skips import since_python


@since_python(3, 11, why="the sample has an enum of Python 3.11, which 3.10 reports as lost")
def test_the_sample_of_format_1_loads(load, path):
    shutil.copy(Path(__file__).with_name("format-1.session"), path)
    paid = []
    loaded = load(tools={"quote": lambda: 1 / 0, "pay": paid.append})
    assert (loaded.pending.tool, loaded.pending.args) == ("pay", (5,))
    assert "gen (TypeError" in str(loaded.resume()) and paid == [5]
    probe = "add(1), repr(point), Color.RED.value, ring[0] is ring, open('notes/a.txt').read()"
    assert loaded.run(probe).value == (3, "Point(x=1, y=2)", 1, True, "hello")


def test_a_cut_changed_or_newer_file_is_refused_by_its_cause(saved, load, path):
    saved("x = 'marker'; open('a', 'w').write('text')")
    data = path.read_bytes()
    cases = [(data[:size], "cut short") for size in (0, 5, 17, 18, 60, len(data) // 2, -1)]
    cases += [
        (data.replace(b"marker", b"market"), "checksum"),
        (data.replace(b'"step": 1', b'"step": 2'), "checksum"),
        (data.replace(b'"step": 1', b'"step": x'), "header is malformed"),
        (data + b"\n", "has been changed"),
        (data.replace(b"session 1", b"session 2"), 'newer stepbox wrote it.*"session 2"'),
        (b"\x80\x05N.", "not a saved session"),
    ]
    for content, cause in cases:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause) as raised:
            load()
        assert isinstance(raised.value, stepbox.DamagedFileError) == ("newer" not in cause)


def test_a_large_file_is_checked_too(saved, load, path):
    saved("data = bytearray(b'ab') * 6_000_000")
    assert load().run("data == b'ab' * 6_000_000").value is True
    path.write_bytes(path.read_bytes().replace(b"abab", b"abba", 1))
    with pytest.raises(ValueError, match="checksum"):
        load()


def test_bad_paths_fail_at_once_and_lose_nothing(session, tmp_path):
    session.run("x = 1")
    os.mkfifo(tmp_path / "pipe")
    for name, fault in ("no/file", FileNotFoundError), ("pipe", ValueError), (".", ValueError):
        with pytest.raises(fault):
            session.save(tmp_path / name)
        with pytest.raises((fault, IsADirectoryError)):
            stepbox.Session.load(tmp_path / name)
    assert (os.listdir(tmp_path), session.run("x").value) == (["pipe"], 1)


def test_a_kill_during_a_save_leaves_the_old_file_whole(saved, load, path):
    saved("x = 1")
    program = """
import sys, stepbox
session = stepbox.Session()
session.run("x = bytes(1000) * 100_000")
while True: session.save(sys.argv[1])
"""
    old = path.read_bytes()
    with subprocess.Popen([sys.executable, "-c", program, path]) as host:
        try:
            eventually(lambda: any(map(_size, path.parent.glob(".stepbox-*.tmp"))))
        finally:
            host.kill()
    assert path.read_bytes() == old or load().run("len(x)").value == 100_000_000


def _size(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _hostile(source):
    return f"class Hostile:\n def __reduce__(self): return exec, ({source!r}, {{}})\nh = Hostile()"


def test_a_hostile_pickle_runs_confined(saved, load, tmp_path):
    target = tmp_path / "outside"
    saved(_hostile(f"open({str(target)!r}, 'w')"))
    assert "h (PermissionError" in load().run("1").warnings[0]
    assert not target.exists()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import time; time.sleep(60)", "Limits.timeout"),
        ("x = [b'x' * 10**6 + bytes(n) for n in range(600)]", "Limits.memory"),
        ("import os; os._exit(1)", "crashed"),
    ],
)
def test_a_bomb_meets_the_limits(saved, load, source, cause):
    saved(_hostile(source))
    seconds = 1 if "sleep" in source else 30
    with pytest.raises(ValueError, match=cause):
        load(limits=stepbox.Limits(timeout=seconds, memory="100MiB"))


def test_forged_paths_links_and_sizes_are_refused(saved, load, path, tmp_path):
    saved("x = 1")
    data, outside, workspace = path.read_bytes(), tmp_path / "outside", tmp_path / "workspace"
    outside.mkdir(), workspace.mkdir()
    (workspace / "door").symlink_to(outside)
    forgeries = [
        ({"files": [["../outside/a", 1, 0o600, 0]]}, "leaves the workspace"),
        ({"files": [[f"{outside}/a", 1, 0o600, 0]]}, "leaves the workspace"),
        ({"files": [["door/a", 1, 0o600, 0]]}, "out of the workspace"),
        ({"files": [["a", 1, 0o600, 0]], "links": [["b", str(outside)]]}, "link that leaves"),
        ({"files": [["c", 10**15, 0o600, 0]]}, "Limits.disk"),
        ({"buffers": [10**15]}, "shorter than its index"),
        ({"files": 7}, "TypeError"),
    ]
    for changes, cause in forgeries:
        path.write_bytes(data)
        edit_index(path, b"x", **changes)
        with pytest.raises(ValueError, match=cause):
            # With the right to write there, so that the kernel is not what refuses.
            load(workspace=workspace, policy=stepbox.Policy(write=[outside]))
    assert list(outside.iterdir()) == []


def test_a_forged_header_or_paused_step_is_refused(saved, load, path):
    saved("x = 1")
    header, _, state = split(path)
    for pending in b"\xa0", b"\x01", b"\xff" * 9:
        join(path, header, pending, state)
        with pytest.raises(ValueError, match="paused step is malformed"):
            load()
    edit_header(path, step=-1)
    with pytest.raises(ValueError, match="header is malformed"):
        load()


def test_a_given_workspace_keeps_its_files_and_never_holds_the_save(saved, load, path, tmp_path):
    (tmp_path / "exit").symlink_to("/")
    session, report = saved(
        "for name in 'abc': open(name, 'w').write('old')\nimport os; os.symlink('a', 'link')",
        workspace=tmp_path,
    )
    assert list(report.lost_files) == ["exit"]
    assert session.save(path).size == report.size
    (tmp_path / "a").write_text("new"), (tmp_path / "b").unlink(), (tmp_path / "link").unlink()
    result = load(workspace=tmp_path).run("[open(name).read() for name in ('link', 'b', 'c')]")
    assert result.value == ["new", "old", "old"]
    assert result.warnings[1].endswith("differ from the saved ones: a.")


def test_the_model_hears_of_paths_into_the_old_workspace(saved, load):
    saved("import os; here = os.getcwd()")
    assert "still hold the old path" in load().run("1").warnings[0]


def test_an_async_session_saves_and_loads(path):
    async def main():
        async with stepbox.AsyncSession() as session:
            await session.run("x = 1")
            await session.save(path)
        with stepbox.Pool() as pool:
            for loading in stepbox.AsyncSession.load(path), pool.async_load(path):
                async with loading as session:
                    assert (await session.run("x")).value == 1

    asyncio.run(main())


def test_a_remote_session_pauses_saves_and_loads(path):
    paid, approved = [], []

    def pay(amount):
        if not approved:
            raise stepbox.Pause()
        paid.append(amount)

    tools = {"pay": pay, "note": paid.append}
    with Server("--max-sessions", 2) as server, stepbox.connect(server.url) as pool:
        with pool.session(tools=tools) as session:
            session.run("def f(): return 1 / 0\nopen('a', 'wb').write(bytes(3_000_000))")
            assert session.run("note(1); pay(5); len(open('a').read())").error.kind == "paused"
            assert session.save(path).warnings == []
            with pool.session():
                assert "pickled in the session itself" in session.save(path).warnings[0]
        approved.append(True)
        with pool.load(path, tools=tools) as loaded:
            assert (loaded.resume().value, paid) == (3_000_000, [1, 5])
            assert "return 1 / 0" in loaded.run("f()").error.traceback
