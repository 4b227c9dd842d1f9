"""Which files come back with a rollback, and what is said of the rest."""

import os
import random
import sqlite3
import stat
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import pytest

import stepbox
from security.harness import NOT_READABLE
from stepbox import FileChange

PRELUDE = """import mmap, os, shutil, sqlite3, tempfile
def put(path, text):
    with open(path, 'w') as file: file.write(text)
"""
# It is stopped at once, however loaded the machine is.
KILL = "\nos.kill(os.getpid(), 9)"


def stopped(session, code):
    result = session.run(code + KILL)
    assert (result.state, result.error.kind) == ("rolled_back", "crash"), str(result)
    return result


def value(session, code):
    result = session.run(code)
    result.raise_for_error()
    return result.value


def start(**options):
    session = stepbox.Session(**options)
    value(session, PRELUDE)
    return session


def picture(root):
    """Each path's mode and content, and which paths are one file."""
    paths, first_names = {}, {}
    for path in sorted(Path(root).rglob("*")):
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        target = os.readlink(path) if path.is_symlink() else None
        paths[path] = (status.st_mode, content, target, first_names.setdefault(status.st_ino, path))
    return paths


@pytest.fixture(params=["private", "on another file system"])
def workspace(request):
    """On another file system than the copies, no kept link can bring an inode back."""
    if request.param == "private":
        yield None
    elif os.access("/dev/shm", os.W_OK):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            yield folder
    else:
        pytest.skip("there is no /dev/shm")


@pytest.fixture(params=[True, "all"])
def session(request, workspace):
    with start(rollback=request.param, workspace=workspace) as opened:
        yield opened


def test_only_open_files_come_back_by_default():
    with start() as session:
        value(session, "f = open('a.csv', 'w'); f.write('id\\n'); f.flush(); put('other', 'old')")
        step = session.run(
            "f.write('1000\\n'); f.flush(); put('other', 'new!')\nsum(range(10**13))",
            limits=stepbox.Limits(timeout=0.5),
        )
        assert "back as they were then: 'a.csv'. Other files written and tools" in str(step)
        assert (step.files, step.warnings) == ([FileChange("other", "modified", 4)], [])
        assert value(session, "f.write('7\\n'); f.close(); open('a.csv').read()") == "id\n7\n"
        assert "Files written and tools called are not undone" in str(stopped(session, ""))


@pytest.mark.parametrize(
    "harm",
    [
        "f.write('xyz'); f.close()",
        "put('d/a', '')",
        "f.write('x'); f.flush(); os.remove('d/a')",
        "put('new', 'x'); os.replace('new', 'd/a')",
        "f.write('x'); f.flush(); os.rename('d/a', 'b')",
        "shutil.rmtree('d'); os.symlink('/', 'd')",
    ],
)
def test_an_open_file_is_back_under_its_name(session, harm):
    value(session, "os.mkdir('d'); f = open('d/a', 'w'); f.write('1'); f.flush()")
    for expected in (b"12", b"122"):
        assert stopped(session, harm).warnings == []
        value(session, "f.write('2'); f.flush()")
        assert session.read_file("d/a") == expected


def test_a_new_name_for_an_open_file_keeps_what_the_step_wrote():
    with start() as session:
        value(session, "f = open('part', 'w')")
        stopped(session, "f.write('all'); f.close(); os.rename('part', 'done')")
        value(session, "f.write('x'); f.close()")
        assert (session.read_file("part"), session.read_file("done")) == (b"x", b"all")


def test_mapped_and_nameless_files(session):
    value(
        session,
        """put('m', 'aaaa')
with open('m', 'r+b') as f: m = mmap.mmap(f.fileno(), 0)
m[0:1] = b'b'
t = tempfile.TemporaryFile(buffering=0); t.write(b'kept')""",
    )
    value(session, "m[1:2] = b'c'")
    for harm in ("m[:] = b'xxxx'", "m[:] = b'xxxx'; os.remove('m')"):
        assert stopped(session, harm + "; t.seek(0); t.write(b'overwritten')").warnings == []
        assert value(session, "t.seek(0); m[:], t.read()") == (b"bcaa", b"kept")
    value(session, "m[3:] = b'd'")
    assert session.read_file("m") == b"bcad"


def test_a_mapping_with_no_descriptor():
    with start() as session:
        session.write_file("m", "aaaa")
        value(
            session, "import ctypes; libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p"
        )
        value(
            session,
            "fd = os.open('m', os.O_RDWR)\n"
            "at = libc.mmap(None, ctypes.c_size_t(4), 3, 1, fd, ctypes.c_long(0)); os.close(fd)",
        )
        stopped(session, "ctypes.memset(at, 120, 4)")
        assert session.read_file("m") == b"aaaa"


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_in_a_transaction_stays_sound(session, journal):
    value(
        session,
        f"""c = sqlite3.connect('d.db'); c.execute('pragma journal_mode={journal}')
c.execute('pragma synchronous=off'); c.execute('pragma cache_size=10')
c.execute('create table t(a integer primary key, b)'); c.execute('create index i on t(b)')
def add(n):
    c.executemany('insert into t(b) values(?)', [(str(i * 79 % 107) * 30,) for i in range(n)])
add(500); c.commit(); add(1)""",
    )
    for harm in ("add(2000)", "add(500); c.commit()", "add(5); c.commit(); c.close()"):
        assert stopped(session, harm).warnings == []
    value(session, "c.commit()")
    stopped(session, "add(2000)")
    value(session, "add(1); c.commit(); c.close()")
    with closing(sqlite3.connect(session.workspace / "d.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*) from t").fetchone() == (502,)


@pytest.mark.parametrize("shell", [False, True], ids=["default", "with mounts of its own"])
def test_a_deleted_database_is_the_same_inode_again(shell):
    with start(policy=stepbox.Policy(shell=shell)) as session:
        value(session, "c = sqlite3.connect('d.db'); c.execute('create table t(a)')")
        stopped(session, "c.close(); os.remove('d.db')")
        value(session, "c.execute('insert into t values(1)'); c.commit()")


def test_what_the_host_wrote_is_kept(session):
    value(session, "f = open('open', 'w'); g = open('replaced', 'w')")
    (session.workspace / "open").write_text("host")
    (session.workspace / "direct").write_text("host")
    session.write_file("replaced", "host")
    session.set_tools({"fetch": lambda: session.write_file("in/during", "host")})
    step = stopped(session, "fetch()\nfor one in f, g: one.write('code'); one.flush()")
    assert (step.files, step.warnings) == ([], [])
    value(session, "g.write('stale'); g.close()")
    for path in ("open", "direct", "replaced", "in/during"):
        assert session.read_file(path) == b"host"


def test_a_file_outside_is_named_and_cannot_be_garbled(tmp_path):
    with start(policy=stepbox.Policy(write=[tmp_path])) as session:
        value(session, f"f, log, idle = (open('{tmp_path}/' + n, n[0]) for n in ('w1', 'a', 'w2'))")
        step = stopped(session, "for one in f, log: one.write('step'); one.flush()")
        named, revoked = step.warnings
        assert f"outside the workspace): '{tmp_path}/a', '{tmp_path}/w1'." in named
        assert f"of '{tmp_path}/w1' is out of date" in revoked
        assert session.run("f.write('x'); f.flush()").error.type == "OSError"
        value(session, "for one in log, idle: one.write('x'); one.flush()")
    assert [(tmp_path / name).read_text() for name in ("w1", "a", "w2")] == ["step", "stepx", "x"]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_outside_is_as_sound_as_after_a_kill(tmp_path, journal):
    with start(policy=stepbox.Policy(write=[tmp_path])) as session:
        value(
            session,
            f"""c = sqlite3.connect('{tmp_path}/d.db'); c.execute('pragma journal_mode={journal}')
c.execute('pragma synchronous=off'); c.execute('create table t(a primary key)')
def add(low, high):
    c.executemany('insert into t values(?)', [(str(i) * 50,) for i in range(low, high)])
add(10, 20)""",
        )
        assert stopped(session, "").warnings == []
        assert "d.db' is out of date" in str(stopped(session, "add(20, 500); c.commit()"))
        assert session.run("c.commit()").error.type == "OperationalError"
        value(session, "c.close()")
    with closing(sqlite3.connect(tmp_path / "d.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*) from t").fetchone() == (490,)


def test_all_covers_a_first_and_last_step_in_an_own_folder(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/mine").write_text("mine")
    before = picture(tmp_path)
    code = PRELUDE + "shutil.rmtree('d'); put('new', '')" + KILL
    step = stepbox.run(code, workspace=tmp_path, rollback="all")
    assert (step.state, step.files, picture(tmp_path)) == ("rolled_back", [], before)
    assert "All files in the workspace are back as they were before the step." in str(step)
    command = [sys.executable, "-m", "stepbox", "run", "--rollback", "all", "--workspace", tmp_path]
    done = subprocess.run([*command, "-"], input=code, capture_output=True, text=True, check=False)
    assert "All files" in done.stdout + done.stderr
    assert picture(tmp_path) == before


def test_all_leaves_the_files_of_a_step_that_raised():
    step = stepbox.run("open('a', 'w').close(); 1 / 0", rollback="all")
    assert step.files == [FileChange("a", "created", 0)]


def test_all_frees_the_disk_and_keeps_the_working_folder():
    with start(rollback="all", limits=stepbox.Limits(disk="1MiB")) as session:
        value(session, "os.mkdir('d'); os.chdir('d'); put('a', 'text'); reader = open('a')")
        step = session.run(
            "put('a', ''); shutil.rmtree('../d'); put(os.environ['HOME'] + '/big', 'x' * 2**21)"
        )
        assert (step.error.kind, session.list_files()) == ("disk", ["d/a"])
        assert value(session, "reader.read(), os.listdir()") == ("text", ["a"])


def test_a_deleted_open_file_counts_against_the_disk_limit():
    with start(limits=stepbox.Limits(disk="1MiB")) as session:
        value(session, "f = open('a', 'wb', 0)")
        assert session.run("os.remove('a'); f.write(bytes(2**21))").error.kind == "disk"


def test_forks_keep_each_others_work():
    with start(rollback="all") as parent, parent.fork() as child:
        value(parent, "put('parent', '1')")
        value(child, "put('child', '1')")
        stopped(parent, "put('child', '2'); put('parent', '2')")
        stopped(child, "os.remove('parent')")
        assert [parent.read_file(name) for name in parent.list_files()] == [b"1", b"1"]


def test_a_file_written_by_a_session_at_the_same_time_is_spared(tmp_path):
    with start(workspace=tmp_path, rollback="all") as ours, start(workspace=tmp_path) as theirs:

        def meanwhile():
            other = threading.Thread(target=theirs.run, args=["put('theirs', '')"])
            other.start()
            other.join()

        ours.set_tools([meanwhile])
        step = stopped(ours, "put('ours', ''); meanwhile()")
        assert os.listdir(tmp_path) == ["theirs"]
        assert "another session during the step): 'theirs'" in step.warnings[0]
        assert "except those named in the warnings" in str(step)


def test_the_copies_are_out_of_reach_and_go_with_the_session():
    with stepbox.Pool() as pool:
        with pool.session(rollback="all") as session:
            value(session, "open('a', 'w').write('secret')")
            value(session, "1")
            pool_folder = session.workspace.parent
            (copy,) = (path for path in pool_folder.glob("*/*") if path.parent != session.workspace)
            assert session.run(f"open('{copy}')").error.type == NOT_READABLE
        assert list(pool_folder.glob("*/*")) == []


RANDOM_STEP = """
import random
held = []
def is_folder(path): return os.path.isdir(path) and not os.path.islink(path)
def any_path(rng):
    path = rng.choice('abc')
    while is_folder(path) and rng.random() < 0.7:
        path += '/' + rng.choice('abc')
    return path
def change(rng):
    one, two, data = any_path(rng), any_path(rng), rng.randbytes(4)
    opened = lambda flags=0: open(os.open(one, flags | os.O_RDWR | os.O_NOFOLLOW, 0o644), 'r+b', 0)
    match rng.randrange(13):
        case 0 | 1: opened(os.O_CREAT).write(data)
        case 2: opened().truncate(rng.choice([4, 9000]))
        case 3 | 4: os.rename(one, two)
        case 5: os.link(one, two, follow_symlinks=False)
        case 6: shutil.rmtree(one) if is_folder(one) else os.remove(one)
        case 7: os.mkdir(one)
        case 8: os.symlink(outside, one) if rng.random() < 0.5 else os.mkfifo(one)
        case 9 if os.path.isfile(one): held.append(opened())
        case 10 if os.path.isfile(one):
            with opened() as file: held.append(mmap.mmap(file.fileno(), 4))
        case 11 | 12 if held:
            file = rng.choice(held); file.seek(0); file.write(data)
    while len(held) > 3: held.pop(0).close()
def step(seed):
    rng = random.Random(seed)
    for _ in range(rng.randrange(12)):
        try: change(rng)
        except (OSError, ValueError): pass
def held_contents():
    return [f[:] if isinstance(f, mmap.mmap) else os.pread(f.fileno(), 10**4, 0) for f in held]
"""


def test_random_file_operations_are_undone(session, tmp_path, request):
    covers_all = request.node.callspec.params["session"] == "all"
    (tmp_path / "a").write_text("untouched")
    outside = picture(tmp_path)
    value(session, f"outside = '{tmp_path}'" + RANDOM_STEP)
    for seed in range(int(os.environ.get("STEPBOX_TEST_FILE_STEPS", "80"))):
        if random.Random(seed).random() < 0.5:
            value(session, f"step({seed})")
            continue
        before, held = picture(session.workspace), value(session, "held_contents()")
        step = stopped(session, f"step({seed})")
        if covers_all:
            assert (picture(session.workspace), step.files, step.warnings) == (before, [], []), seed
        if not step.warnings:
            assert value(session, "held_contents()") == held, seed
        else:
            value(session, "held.clear()")
    assert picture(tmp_path) == outside


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can read another user's file")
def test_another_users_files_come_back_as_theirs_and_never_set_id(tmp_path):
    for name, mode in (("private", 0o600), ("program", 0o4755)):
        (tmp_path / name).write_text("theirs")
        os.chown(tmp_path / name, 65534, 65534)
        os.chmod(tmp_path / name, mode)
    with start(workspace=tmp_path, rollback="all") as session:
        stopped(session, "os.unlink('private'); os.unlink('program')")
        assert session.run("open('private').read()").error.type == "PermissionError"
    found = [
        (path.stat().st_uid, path.stat().st_mode & 0o7777) for path in sorted(tmp_path.iterdir())
    ]
    assert found == [(65534, 0o600), (65534, 0o755)]
    assert (tmp_path / "private").read_text() == "theirs"
