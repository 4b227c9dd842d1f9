"""An uncaught refusal tells the model what is not allowed, and the operator what grants it."""

import errno

import pytest

from security.harness import HIDES_FILES, NOT_READABLE, Kernel, each, require_landlock, value_of
from stepbox import Limits, Policy

FILES = ("access to", "Policy(read=[...])")
NETWORK = ("network access", "Policy(network=True)")
PROCESSES = ("starting processes", "Policy(processes=True)")

REFUSALS = {
    "read": ("open(path)", FILES),
    "write": ("open(path + '.new', 'w')", ("access to", "Policy(write=[...])")),
    "list": ("os.listdir(os.path.dirname(path))", FILES),
    "pathlib": ("import pathlib; pathlib.Path(path).read_text()", FILES),
    "shutil": ("import shutil; shutil.copy(path, '.')", FILES),
    "symlink": ("os.symlink(path, 'link'); open('link')", FILES),
    "sqlite": ("import sqlite3; sqlite3.connect(path + '.db')", ("database", "Policy(write=")),
    "link": ("os.link(path, 'mine')", ("access to" if HIDES_FILES else "linking", "Policy(write=")),
    "wrapped": ("try: open(path)\nexcept OSError as e: raise ValueError('no') from e", FILES),
    "socket": ("socket.socket()", NETWORK),
    "urllib": ("import urllib.request as u; u.urlopen('http://%s:%d' % address)", NETWORK),
    "asyncio": ("import asyncio; asyncio.run(asyncio.open_connection(*address))", NETWORK),
    "subprocess": ("import subprocess; subprocess.run(['true'])", PROCESSES),
    "system": ("os.system('true')", PROCESSES),
    "popen": ("os.popen('true')", PROCESSES),
    "fork": ("os.fork() or os._exit(0)", PROCESSES),
    "exec": ("os.execv('missing', ['missing'])", PROCESSES),
    "process pool": ("import multiprocessing; multiprocessing.Pool(1)", PROCESSES),
    "kill": ("os.kill(os.getppid(), 0)", ("signalling", 'confinement="off"')),
    "chown": ("os.chown('.', -1, -1)", ("owner", 'confinement="off"')),
    "other": ("os.chroot('.')", ("this system call", 'confinement="off"')),
}

UNRELATED = {
    "missing file": "open('missing')",
    "raised by the code": "raise PermissionError(13, 'Permission denied', '/some/path')",
    "raised by a tool": "tool()",
    "only a text": "raise ValueError('Permission denied')",
    "a cycle": "a = ValueError(); a.args = (a,); a.__cause__ = a; raise KeyError() from a",
}


@pytest.mark.parametrize(("code", "words"), **each(REFUSALS))
def test_a_refusal_is_an_exception_that_names_its_setting(
    make_session, outside, listen, code, words
):
    session = make_session(variables={"path": str(outside), "address": listen().getsockname()})
    result = session.run("import os, socket\n" + code)
    assert (result.error.kind, result.state) == ("exception", "kept")
    for word in ("does not allow", *words):
        assert word in str(result.error)


@pytest.mark.parametrize("code", **each(UNRELATED))
def test_the_sandbox_is_not_blamed_for_other_errors(make_session, code):
    def tool():
        raise PermissionError(13, "Permission denied (os error 13)", "/some/path")

    error = make_session(tools={"tool": tool}).run(code).error
    assert error.kind == "exception"
    assert "sandbox" not in str(error)


def test_a_refusal_can_be_caught(session, outside):
    code = f"""
        try:
            open({str(outside)!r})
        except {NOT_READABLE} as error:
            number = error.errno
        number
    """
    assert value_of(session, code) == (errno.ENOENT if HIDES_FILES else errno.EACCES)


def test_writing_to_a_readable_path_names_the_write_grant(make_session, outside):
    session = make_session(policy=Policy(read=[outside.parent]))
    for path in (outside, outside.with_name("new")):
        text = str(session.run(f"open({str(path)!r}, 'w')").error)
        assert "allows reading" in text
        assert "Policy(write=[...])" in text


def test_a_files_own_mode_is_not_blamed_on_a_missing_grant(session):
    error = session.run("import os; os.open('mine', os.O_CREAT, 0); open('mine')").error
    assert error.type == "PermissionError"
    assert "does not allow this access" not in str(error)


def test_listening_is_not_blamed_on_a_network_that_is_granted(make_session):
    session = make_session(policy=Policy(network=True))
    error = session.run("import socket; socket.create_server(('127.0.0.1', 0))").error
    assert "does not allow listening" in str(error)


def test_too_many_threads_name_the_limit(make_session):
    session = make_session(limits=Limits(threads=1))
    error = session.run("import threading; threading.Thread().start()").error
    assert "Limits(threads=...)" in str(error)


def test_a_move_that_the_oldest_landlock_refuses_names_the_way_round():
    require_landlock()
    with Kernel(abi=1).pool() as pool:
        session = pool.session()
        value_of(session, "import os, shutil; os.mkdir('folder'); open('file', 'w').close()")
        assert "shutil.move" in str(session.run("os.rename('file', 'folder/file')").error)
        assert value_of(session, "shutil.move('file', 'folder')") == "folder/file"
