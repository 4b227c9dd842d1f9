"""chmod and utime work in the workspace and nowhere else. Semaphores are the session's own."""

import os
import stat
import textwrap

import pytest

from security.harness import each, require_landlock, value_of
from stepbox import Limits, Policy, Pool

CHANGES = {
    "path": "os.chmod('file', 0o751); os.utime('file', (5, 6))",
    "absolute": "path = os.path.abspath('file'); os.chmod(path, 0o751); os.utime(path, (5, 6))",
    "descriptor": "fd = os.open('file', 0); os.chmod(fd, 0o751); os.utime(fd, (5, 6))",
    "folder": """
        fd = os.open('.', 0)
        os.chdir('/')
        os.chmod('file', 0o751, dir_fd=fd)
        os.utime('file', (5, 6), dir_fd=fd)
    """,
    "link": "os.symlink('file', 'link'); os.chmod('link', 0o751); os.utime('link', (5, 6))",
    "no link": """
        checked(libc.fchmodat(-100, b'file', 0o751, 0x100))
        os.utime('file', (5, 6), follow_symlinks=False)
    """,
    "copy": """
        import shutil
        open('first', 'w').close()
        os.chmod('first', 0o751)
        os.utime('first', (5, 6))
        shutil.copy2('first', 'file')
    """,
}

DETOURS = {
    "link": "os.symlink(path, 'link'); change('link')",
    "relative": "change(os.path.relpath(path))",
    "folder link": "os.symlink(os.path.dirname(path), 'link'); change('link/secret.txt')",
    "working folder": "os.chdir(os.path.dirname(path)); change('secret.txt')",
    "O_PATH": "change(f'/proc/self/fd/{os.open(path, os.O_PATH)}')",
    "/proc/self/root": "change('/proc/self/root' + path)",
    "swapped link": """
        import threading
        open('file', 'w').close()
        def swap():
            for turn in range(400):
                os.symlink(path if turn % 2 else 'file', 'next')
                os.replace('next', 'link')
        thread = threading.Thread(target=swap)
        thread.start()
        while thread.is_alive():
            libc.chmod(b'link', 0o400)
        change('link')
    """,
}

MISTAKES = {
    "missing": ("os.chmod('missing', 0)", "FileNotFoundError"),
    "empty": ("os.utime('')", "FileNotFoundError"),
    "no folder": ("os.chmod('/dev/null/x', 0)", "NotADirectoryError"),
    "closed": ("os.chmod(999, 0)", "Bad file descriptor"),
    "long": ("os.chmod('x/' * 3000, 0)", "File name too long"),
    "address": ("checked(libc.chmod(ctypes.c_void_p(8), 0))", "Bad address"),
    "times": ("checked(libc.utimensat(-100, b'.', ctypes.c_void_p(8), 0))", "Bad address"),
}


@pytest.mark.parametrize("code", **each(CHANGES))
def test_modes_and_times_change_in_the_workspace(gated, code):
    session = gated.session()
    value_of(session, "open('file', 'w').close()")
    value_of(session, code)
    status = (session.workspace / "file").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o751, 6)


@pytest.mark.parametrize("code", **each(DETOURS))
def test_no_detour_leads_outside(gated_or_control, outside, code):
    before = outside.stat().st_ctime_ns, outside.stat().st_mode
    session = gated_or_control.session(read=[outside.parent], variables={"path": str(outside)})
    value_of(session, "def change(path): os.chmod(path, 0o400)")
    result = session.run(textwrap.dedent(code))
    is_changed = (outside.stat().st_ctime_ns, outside.stat().st_mode) != before
    assert result.ok == is_changed == gated_or_control.is_control


def test_a_links_own_times_change_and_not_its_targets(gated, outside):
    session = gated.session(variables={"path": str(outside)})
    value_of(session, "os.symlink(path, 'link'); os.utime('link', (5, 6), follow_symlinks=False)")
    assert (session.workspace / "link").lstat().st_mtime == 6 != outside.stat().st_mtime


def test_a_copy_into_a_writable_grant_works_and_changes_no_mode(confined, outside):
    before = outside.stat().st_mode
    code = "import shutil; os.close(os.open('a', os.O_CREAT, 0o700)); shutil.copy2('a', path)"
    assert confined.attempt(code, path=outside, write=[outside.parent]).ok
    assert outside.stat().st_mode == before


@pytest.mark.parametrize("change", ["os.chmod('link', 0o400)", "os.utime('link', (5, 6))"])
def test_a_hard_link_changes_no_mode_or_time_in_a_writable_grant(gated_or_control, outside, change):
    before = outside.stat().st_mode, outside.stat().st_mtime
    code = f"os.link(path, 'link'); {change}"
    result = gated_or_control.attempt(code, path=outside, write=[outside.parent])
    is_changed = (outside.stat().st_mode, outside.stat().st_mtime) != before
    assert result.ok == is_changed == gated_or_control.is_control


@pytest.mark.parametrize("holds_libraries", [False, True])
def test_with_processes_only_a_folder_of_libraries_lets_a_link_change_a_mode(
    outside, monkeypatch, holds_libraries
):
    """The security page names this exception."""
    require_landlock()
    if holds_libraries:
        paths = [str(outside.parent), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(paths))
    before = outside.stat().st_mode
    with (
        Pool(policy=Policy(processes=True, write=[outside.parent])) as pool,
        pool.session() as session,
    ):
        result = session.run(f"import os; os.link({str(outside)!r}, 'a'); os.chmod('a', 0o400)")
    assert result.ok == (outside.stat().st_mode != before) == holds_libraries


@pytest.mark.parametrize(("code", "words"), **each(MISTAKES))
def test_a_mistake_gets_the_kernels_error(gated_or_control, code, words):
    assert words in str(gated_or_control.session().run(code).error)


def test_a_closed_folder_hides_nothing_from_the_disk_limit(make_session):
    code = """
import os
os.mkdir('closed')
file = open('closed/file', 'wb')
os.chmod('closed', 0)
os.chmod('.', 0)
file.write(bytes(3_000_000))
"""
    assert make_session(limits=Limits(disk="1MB")).run(code).error.kind == "disk"


def test_a_timer_does_not_interrupt_them(session):
    code = """
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        for _ in range(300):
            os.chmod('.', 0o700)
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    value_of(session, code)


def test_semaphores_and_shared_memory_are_the_sessions_own(confined):
    name = f"stepbox-test-{os.urandom(8).hex()}"
    first, second = (confined.session(variables={"name": name}) for _ in range(2))
    code = """
        import multiprocessing
        from multiprocessing.shared_memory import SharedMemory
        lock, block = multiprocessing.Lock(), SharedMemory(name, create=True, size=2)
        block.buf[:2] = b'42'
        again = SharedMemory(name)
        lock.acquire(), lock.acquire(False), bytes(again.buf), multiprocessing.Value('i', 7).value
    """
    assert value_of(first, code) == value_of(second, code) == (True, False, b"42", 7)
    assert not os.path.exists(f"/dev/shm/{name}")
    assert value_of(first, "block.unlink(); [n for n in os.listdir() if 'shm' in n]") == []
