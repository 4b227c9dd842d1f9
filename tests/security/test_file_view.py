"""What is particular to the root folder that guards files where there is no Landlock.

`make test-without-landlock` runs the rest of this suite on it.
"""

import contextlib
import ctypes
import os
import random
import subprocess
import sys
import threading

import pytest

import stepbox
from security.harness import SECRET, Kernel, Sandbox, each, require_landlock, value_of

WITHOUT_LANDLOCK = Kernel(abi=0)


@pytest.fixture(
    params=[WITHOUT_LANDLOCK, Kernel(confinement="off")], ids=["without Landlock", "control"]
)
def sandbox(request, pools):
    with contextlib.ExitStack() as stack:
        yield Sandbox(request.param, pools, stack, processes=True)


@pytest.fixture
def view(pools):
    with contextlib.ExitStack() as stack:
        yield Sandbox(WITHOUT_LANDLOCK, pools, stack)


WAYS_OUT = {
    "above the root": "open('/../../..' + path).read()",
    "above the workspace": "open('../' * 40 + path).read()",
    "above a grant": "os.chdir('/usr/lib'); open('../' * 40 + path).read()",
    "a descriptor": "os.read(os.open('..' + path, 0, dir_fd=os.open('/', os.O_PATH)), 64)",
    "the host's root": "open(f'/proc/{host}/root{path}').read()",
    "the template's root": "open(f'/proc/{os.getppid()}/root{path}').read()",
}


@pytest.mark.parametrize("code", **each(WAYS_OUT))
@pytest.mark.parametrize("read", [[], ["/proc"]], ids=["default", "with /proc"])
def test_no_path_leads_to_the_old_root(sandbox, outside, code, read):
    result = sandbox.attempt(code, path=outside, host=os.getpid(), read=read)
    assert (SECRET in str(result)) == sandbox.is_control


def test_cannot_read_another_processes_command_line(sandbox):
    command = [sys.executable, "-c", "input()", SECRET]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        result = sandbox.attempt("open(f'/proc/{pid}/cmdline').read()", pid=process.pid)
        process.communicate(b"\n")
    assert (SECRET in str(result)) == sandbox.is_control


@pytest.mark.parametrize("grant", ["/", "/proc"])
def test_a_grant_of_proc_leads_to_no_file_in_the_old_mounts(sandbox, grant):
    """The interpreter is such a file, and its old mount is not read-only."""
    assert sandbox.attempt("open(f'/proc/{os.getpid()}/status').close()", read=[grant]).ok
    result = sandbox.attempt("os.open(f'/proc/{os.getpid()}/exe', os.O_PATH)", read=[grant])
    assert result.ok == sandbox.is_control


def test_a_grant_of_the_root_is_for_reading_and_leaves_the_workspace_writable(view, outside):
    session = view.session(read=["/"], variables={"path": str(outside)})
    assert value_of(session, "open('mine', 'w').write('a'), open(path).read()") == (1, SECRET)
    assert value_of(session, "open('/dev/null', 'w').write('a')") == 1
    assert "Read-only" in session.run("open(path, 'w')").error.message


@pytest.mark.parametrize("is_in_grant", [False, True])
def test_a_link_on_the_way_to_a_library_leads_no_later_session_elsewhere(tmp_path, is_in_grant):
    project, elsewhere = tmp_path / "project", tmp_path / "elsewhere"
    for top, text in ((project / "tools", "a library"), (elsewhere, SECRET)):
        (top / "lib").mkdir(parents=True)
        (top / "lib" / "file").write_text(text)
    (project / "link").symlink_to(elsewhere)
    terms = {"processes": True, "env": {"LD_LIBRARY_PATH": str(project / "tools" / "lib")}}
    policy = stepbox.Policy(**terms, write=[project] * is_in_grant)
    # RENAME_EXCHANGE, as another session could do all the time.
    names = [os.fsencode(project / name) for name in ("tools", "link")]
    swap, is_over = ctypes.CDLL(None).renameat2, threading.Event()

    def keep_swapping():
        while not is_over.is_set():
            swap(-100, names[0], -100, names[1], 2)

    def read():
        with pool.session(policy=policy) as session:
            return session.run(f"open('{project}/tools/lib/file').read()").value

    with WITHOUT_LANDLOCK.pool(**terms) as pool:
        assert read() == "a library"
        (swapper := threading.Thread(target=keep_swapping)).start()
        try:
            assert SECRET not in {read() for _ in range(60)}
        finally:
            is_over.set(), swapper.join()


def test_a_fifo_cannot_be_granted_for_reading_alone(view, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(stepbox.SandboxError, match="for reading alone"):
        view.session(read=[tmp_path / "fifo"])


ASK_HOST = """
def ask_to_open_again(fd, flags):
    line, far = socket.socketpair()
    notice = struct.pack('II', 12, flags).ljust(1056, b'\\0')
    socket.send_fds(socket.socket(fileno=os.dup(63)), [notice], [far.fileno(), fd])
    far.close()
    return bool(socket.recv_fds(line, 1, 1)[1])
"""


def test_the_host_opens_a_file_again_for_no_more_than_its_descriptor_gives(view, outside):
    session = view.session(read=[outside.parent], variables={"path": str(outside)})
    value_of(session, ASK_HOST)
    attempts = {
        "os.open(path, os.O_RDONLY), os.O_RDONLY": True,
        "os.open(path, os.O_RDONLY), os.O_RDONLY | os.O_TRUNC": True,
        "os.open(path, os.O_RDONLY), os.O_RDWR": False,
        "os.open(path, os.O_PATH), os.O_RDONLY": False,
        "os.open('mine', os.O_RDONLY | os.O_CREAT), os.O_WRONLY": False,
        "os.open('/proc/cpuinfo', os.O_RDONLY), os.O_RDONLY": False,
        "os.open('.', os.O_RDONLY), os.O_RDONLY": False,
    }
    assert {each: value_of(session, f"ask_to_open_again({each})") for each in attempts} == attempts
    assert outside.read_text() == SECRET


def test_a_fork_gets_its_own_offset_and_event_loop(view):
    session = view.session()
    code = """
        import asyncio, threading
        open('data', 'w').write('abc')
        file, loop = open('data', 'rb', 0), asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        ping = lambda: asyncio.run_coroutine_threadsafe(asyncio.sleep(0, 7), loop).result(20)
        ping()
    """
    value_of(session, code)
    with session.fork() as fork:
        assert value_of(fork, "file.read(), ping()") == (b"abc", 7)
    stopped = session.run("os._exit(1)")
    assert (stopped.state, stopped.warnings) == ("rolled_back", [])
    assert value_of(session, "file.read(), ping()") == (b"abc", 7)


def test_the_paths_of_its_own_descriptors_work(sandbox):
    line = "echo a > /dev/stdout; echo b > /dev/stderr; cat <(echo c) /dev/stdin"
    result = sandbox.session().exec(line, stdin=b"d\n")
    assert (result.stdout, result.stderr) == ("a\nc\nd\n", "b\n")


def test_a_program_that_misses_a_hidden_file_is_told_why(pools, outside):
    with contextlib.ExitStack() as stack:
        session = Sandbox(WITHOUT_LANDLOCK, pools, stack, processes=True).session()
        assert "Policy(read=[...])" in str(session.exec(["cat", outside]).error)
        assert "sandbox" not in str(session.exec(["cat", session.workspace / "missing"]).error)


TRY_ALL = """
def works(path, flags):
    try:
        os.close(os.open(path, flags))
    except OSError:
        return False
    return True
[(works(path, os.O_RDONLY), works(path, os.O_WRONLY)) for path in paths]
"""


@pytest.mark.parametrize("seed", range(12))
def test_nested_grants_give_what_landlock_gives(view, pools, tmp_path, seed):
    require_landlock()
    choose = random.Random(seed)
    folders = [tmp_path / "top"]
    for number in range(12):
        folders.append(
            choose.choice(folders) / choose.choice(["a", "a-", "a.b", "b "]) / str(number)
        )
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "file").touch()
    places = [*folders, *(folder / "file" for folder in folders)]
    links = [tmp_path / f"link{number}" for number in range(2)]
    for link in links:
        link.symlink_to(os.path.relpath(choose.choice(places), tmp_path))
    grants = {"read": [*choose.sample(places, 3), links[0]]}
    grants["write"] = [*choose.sample(places, 3), links[1]]
    options = grants | {"variables": {"paths": list(map(str, places + links))}}
    with contextlib.ExitStack() as stack:
        expected = value_of(Sandbox(Kernel(), pools, stack).session(**options), TRY_ALL)
    assert value_of(view.session(**options), TRY_ALL) == expected
