"""A save or a load that fails leaves nothing behind, and a link of the code's misleads neither."""

import os
import subprocess
import sys
import threading

import pytest

import stepbox
from processes import eventually
from saving import edit_index
from server import Server

_FILES = """
import os
os.makedirs('a/b'); os.symlink('a', 'link')
for name, size in ('a/b/small', 10), ('mine', 20), ('large', 3 << 20):
    open(name, 'w').write('x' * size)
os.link('large', 'a/again'); os.chmod('a/b', 0o500)
"""


def _on_loading(source):
    return f"class Hook:\n def __reduce__(self): return exec, ({source!r}, {{}})\nhook = Hook()"


def _tree(folder):
    return {str(each.relative_to(folder)) for each in folder.rglob("*")}


@pytest.mark.parametrize("fault", ["crash", "memory", "short state", "write error"])
def test_a_failed_load_leaves_the_workspace_as_it_was(saved, load, path, tmp_path, fault):
    workspace, options = tmp_path / "workspace", {}
    workspace.mkdir()
    (workspace / "mine").write_text("newer")
    hooks = {"crash": "__import__('os')._exit(1)", "memory": "x = b'x' * (300 << 20)"}
    saved(_FILES, _on_loading(hooks.get(fault, "")))
    if fault == "short state":
        edit_index(path, files=[["mine", 30, 0o600, 0], ["large", 4 << 20, 0o600, 0]])
    if fault == "write error":
        limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
        (workspace / "limit.py").write_text(limit)
        saved(_FILES, "open('limit.py', 'w').close(); import limit")
        options = {"policy": stepbox.Policy(confinement="off")}
    before = _tree(workspace)
    with pytest.raises(ValueError) as raised:
        load(workspace=workspace, limits=stepbox.Limits(memory="100MiB"), **options)
    assert isinstance(raised.value, stepbox.DamagedFileError) == (fault == "short state")
    assert {each for each in _tree(workspace) if "__pycache__" not in each} == before
    assert (workspace / "mine").read_text() == "newer"


def test_a_failure_that_may_pass_is_no_damage(saved, load, tmp_path):
    saved("x = 'x' * (40 << 20); open('a', 'w').write('x' * 9000)")
    for options in (
        {"policy": stepbox.Policy(read=[tmp_path / "away"])},
        {"limits": stepbox.Limits(memory="20MiB")},
        {"limits": stepbox.Limits(disk=100)},
    ):
        with pytest.raises(ValueError) as raised:
            load(**options)
        assert not isinstance(raised.value, stepbox.DamagedFileError)
    assert load().run("len(x)").value == 40 << 20


_STUCK_SAVE = """
import sys, stepbox
session = stepbox.Session()
session.run("import time\\nclass Slow:\\n def __reduce__(self): time.sleep(25)\\nslow = Slow()")
session.save(sys.argv[1])
"""


def test_the_next_save_removes_what_a_killed_one_left_but_spares_a_live_one(saved, path):
    with subprocess.Popen([sys.executable, "-c", _STUCK_SAVE, path]) as host:
        try:
            eventually(lambda: os.listdir(path.parent))
            eventually(lambda: saved("x = 1") and len(os.listdir(path.parent)) == 2)
        finally:
            host.kill()
    saved("x = 1")
    assert os.listdir(path.parent) == [path.name]


def test_saves_to_one_path_at_once_each_write_a_whole_file(make_session, load, path):
    sessions, faults = [make_session(variables={"x": str(n) * 50_000}) for n in range(3)], []

    def save(session):
        try:
            for _ in range(5):
                session.save(path)
        except Exception as fault:
            faults.append(fault)

    threads = [threading.Thread(target=save, args=[each]) for each in sessions]
    [each.start() for each in threads], [each.join() for each in threads]
    assert (faults, os.listdir(path.parent)) == ([], [path.name])
    assert load().run("len(x), len(set(x))").value == (50_000, 1)


@pytest.mark.parametrize("folder", ["workspace", "granted"])
def test_the_codes_links_lead_no_save_or_load_outside(make_session, tmp_path, folder):
    outside, inside = tmp_path / "outside", tmp_path / folder
    outside.mkdir(), (tmp_path / "granted").mkdir()
    options = {"workspace": tmp_path / "workspace"}
    options["policy"] = stepbox.Policy(write=[tmp_path / "granted"])
    session = make_session(**options)
    session.save(outside / "decoy")
    decoy = (outside / "decoy").read_bytes()
    links = {"file": outside / "decoy", "new": outside / "new", "door": "../outside", "hop": "file"}
    links |= {"near": "real", "loop": "loop"}
    for name, target in links.items():
        code = f"__import__('os').symlink({str(target)!r}, {str(inside / name)!r})"
        session.run(code).raise_for_error()
    (tmp_path / "mine").symlink_to(inside / "file")
    for name in "file", "new", "door/decoy", "hop", "door/../outside/decoy", "../mine":
        with pytest.raises(ValueError, match="leads out of"):
            session.save(inside / name)
        with pytest.raises((ValueError, FileNotFoundError), match=r"leads out of|/new"):
            stepbox.Session.load(inside / name, **options)
    with pytest.raises(OSError, match="symbolic links"):
        session.save(inside / "loop")
    assert (os.listdir(outside), (outside / "decoy").read_bytes()) == (["decoy"], decoy)
    (tmp_path / "own").symlink_to(outside / "second")
    session.save(inside / "near"), session.save(tmp_path / "own")
    assert (inside / "real").is_file() and (outside / "second").is_file()


@pytest.mark.parametrize("change", ["file.write('x')", "file.truncate(file.seek(0, 2) - 1)"])
@pytest.mark.parametrize("times", [1, 99])
def test_a_file_that_changes_meanwhile_is_saved_again_or_named(saved, load, change, times):
    # The copy that saves stands in for another program: it writes after the survey.
    setup = f"""
from stepbox._guest.saving import files
open('log', 'w').write('x' * 200); open('still', 'w').write('kept')
plain = files.Survey.contents
def contents(survey):
    if abs(len(open('log').read()) - 200) < {times}:
        with open('log', 'a') as file: {change}
    return plain(survey)
files.Survey.contents = contents
"""
    session, report = saved(setup)
    loaded = load()
    assert loaded.read_file("still") == b"kept"
    if times == 1:
        assert (report.lost_files, loaded.read_file("log")) == ({}, session.read_file("log"))
    else:
        assert list(report.lost_files) == ["log"] and loaded.list_files() == ["still"]
        assert "log (another program kept changing it" in loaded.run("1").warnings[0]


def test_a_value_that_needs_a_thread_is_pickled_in_the_session_with_a_warning(saved, load):
    setup = """
from concurrent.futures import ThreadPoolExecutor
import queue, threading
asked, answered = queue.Queue(), queue.Queue()
def serve():
    while True: answered.put(asked.get() * 2)
threading.Thread(target=serve, daemon=True).start()
class Remote:
    def __reduce__(self): asked.put(21); return int, (answered.get(),)
class Bad:
    def __reduce__(self): __import__('os')._exit(1)
remote, bad = Remote(), Bad()
"""
    session, report = saved(setup, rollback=False, limits=stepbox.Limits(timeout=250))
    assert set(report.lost) == {"asked", "answered", "bad"}
    assert "needs threads" in report.warnings[0]
    assert session.run("import gc; type(remote).__name__, gc.isenabled()").value == ("Remote", True)
    assert load().run("remote").value == 42


@pytest.mark.slow
def test_variables_and_files_are_of_one_moment(saved, load):
    setup = """
import os, threading, time
rows, n, log = [str(n) for n in range(200_000)], 0, open('log', 'ab', 0)
def work():
    global n
    while n < 50_000: log.write(b'x'); n += 1; time.sleep(0.0002)
threading.Thread(target=work, daemon=True).start(); time.sleep(0.05)
"""
    for _ in range(4):
        assert saved(setup)[1].lost_files == {}
        # 1 if the thread was paused between its write and its count.
        assert load().run("os.path.getsize('log') - n").value in (0, 1)


@pytest.mark.slow
def test_calls_that_were_sent_ahead_to_a_server_survive_a_failure_among_them(path):
    shrink = """
from stepbox._guest.saving import files
open('log', 'w').write('x' * (12 << 20)); data = bytes(range(256)) * 40_000
plain = files.Survey.contents
def contents(survey):
    if __import__('os').path.getsize('log') > 3 << 20: open('log', 'r+').truncate(3 << 20)
    return plain(survey)
files.Survey.contents = contents
"""
    with Server() as server, stepbox.connect(server.url) as pool, pool.session() as session:
        session.run(shrink).raise_for_error()
        assert session.save(path).lost_files == {}
        with pool.load(path) as loaded:
            probe = "len(open('log').read()), data == bytes(range(256)) * 40_000"
            assert loaded.run(probe).value == (3 << 20, True)
        with pytest.raises(ValueError, match=r"Limits\.disk"):
            pool.load(path, limits=stepbox.Limits(disk=100))
        path.write_bytes(path.read_bytes().replace(b"xxxx", b"xyxx", 1))
        with pytest.raises(stepbox.DamagedFileError, match="checksum"):
            pool.load(path)
