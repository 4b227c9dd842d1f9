"""Advice is held to two oracles: the setting that it names, and Python without confinement."""

import errno
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from security.harness import HIDES_FILES, Kernel, each, value_of
from skips import not_applicable
from stepbox import Limits, Policy

PRELUDE = """
import os, shutil, socket, sqlite3, ssl, subprocess, threading, urllib.request
from concurrent.futures import ThreadPoolExecutor
"""
SETTING = re.compile(r"(?:Policy|Limits)\((\w+=(?:True|\[|\.|\"off\"))")
READ, WRITE, OFF = "read=[", "write=[", 'confinement="off"'
NETWORK, HOSTS, PROCESSES = "network=True", "network=[", "processes=True"
IN_A_THREAD = "ThreadPoolExecutor().submit"

# The code, and all the settings that its advice names.
REFUSED = {
    "read": ("open(path)", {READ}),
    "read by bytes": ("open(os.fsencode(path))", {READ}),
    "read from another folder": (
        "os.chdir(folder)\ntry: open('secret.txt')\nfinally: os.chdir(os.environ['HOME'])",
        {READ},
    ),
    "read on a thread": (f"{IN_A_THREAD}(open, path).result()", {READ}),
    "read by a native library": (
        "try: ssl.create_default_context(cafile=path)\nexcept ssl.SSLError: pass",
        {READ},
    ),
    "list": ("os.listdir(folder)", {READ}),
    "append": ("open(path, 'a')", {WRITE}),
    "create": ("open(path + '.new', 'w')", {WRITE}),
    "make a folder": ("os.makedirs(folder + '/a/b', exist_ok=True)", {WRITE}),
    "remove": ("os.remove(path)", {WRITE}),
    "remove by a descriptor": (
        "os.remove('secret.txt', dir_fd=os.open(folder, os.O_PATH))",
        {WRITE},
    ),
    "rename": ("os.rename(path, path + '.old')", {WRITE}),
    "link": ("os.link(path, folder + '/link')", {WRITE}),
    "database": ("sqlite3.connect(path + '.db').execute('create table t (n)')", {WRITE}),
    "tcp": ("socket.create_connection(address)", {NETWORK, HOSTS}),
    "udp": ("socket.socket(type=socket.SOCK_DGRAM)", {NETWORK}),
    "unix socket": ("socket.socket(socket.AF_UNIX)", {OFF}),
    "datagram pair": ("socket.socketpair(type=socket.SOCK_DGRAM)", {OFF}),
    "program": ("subprocess.run(['true'])", {PROCESSES}),
    "shell": ("os.system('true')", {PROCESSES}),
    "spawn": ("os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)", {PROCESSES}),
    "under another name": ("connect = os.fork\nconnect() or os._exit(0)", {PROCESSES}),
    "signal": ("os.kill(os.getppid(), 0)", {OFF}),
    "mode": ("os.chmod(path, 0o600)", {OFF}),
    "times": ("os.utime(path)", {OFF}),
    "owner": ("os.chown('.', -1, -1)", {OFF}),
    "memory file": ("os.memfd_create('a')", {OFF}),
}

CAUGHT = "try: {}\nexcept OSError: pass\n".format
# Each fails without confinement too.
ORDINARY = {
    "raised": "raise PermissionError(1, 'Operation not permitted')",
    "raised with a path": "raise PermissionError(13, 'Permission denied', path)",
    "raised after a refusal": CAUGHT("open(path)") + "raise PermissionError(13, 'Denied', path)",
    "raised in a module": (
        "open('m.py', 'w').write('def kill(): raise OSError(1, \"no\")')\nimport m\nm.kill()"
    ),
    "thrown": "(n for n in ()).throw(PermissionError(1, 'Operation not permitted'))",
    "a lookup's error": "raise socket.gaierror(socket.EAI_AGAIN, 'Temporary failure')",
    "a thread's error": 'raise RuntimeError("can\'t start new thread")',
    "a text": "raise OSError('Permission denied (os error 13)')",
    "by a tool": "tool()",
    "by a tool after a refusal": CAUGHT("open(path)") + "tool()",
    "tls": (
        "a, b = ssl.MemoryBIO(), ssl.MemoryBIO()\na.write(b'HTTP/1.0 400 no TLS here')\n"
        "ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(a, b, server_hostname='a').do_handshake()"
    ),
    "not a number": "socket.getaddrinfo('name', 1, flags=socket.AI_NUMERICHOST)",
    "a link to a folder": "os.mkdir('d')\nos.link('d', 'e')",
    "a database in no folder": "sqlite3.connect('no/such.db')",
    "a read-only database": (
        "sqlite3.connect('a').execute('create table t (n)')\n"
        "sqlite3.connect('file:a?mode=ro', uri=True).execute('create table u (n)')"
    ),
    "a stack too large": "threading.stack_size(1 << 50)\nthreading.Thread().start()",
    "a socket that would block": "a, b = socket.socketpair()\na.setblocking(False)\na.recv(1)",
}


def advice_in(error):
    """What follows the traceback, less the line on the variables."""
    rest = str(error).partition(error.traceback.strip())[2]
    return [line for line in rest.splitlines() if line and "variables are" not in line]


@pytest.fixture
def run(make_session, outside, listen):
    def tool():
        raise PermissionError(13, "Permission denied", str(outside))

    def run(code, **options):
        session = make_session(variables=run.variables, tools={"tool": tool}, **options)
        return session.run(PRELUDE + code + "\nNone")

    address = listen().getsockname()
    run.variables = {"path": str(outside), "folder": str(outside.parent), "address": address}
    return run


@pytest.mark.parametrize(("code", "settings"), **each(REFUSED))
def test_each_setting_that_is_named_ends_the_refusal(run, code, settings):
    if "memfd_create" in code and not hasattr(os, "memfd_create"):
        not_applicable("this Python was built against a C library that has no memfd_create")
    if "O_PATH" in code and HIDES_FILES:
        not_applicable("a hidden folder gives no descriptor")
    assert set(SETTING.findall(str(run(code).error))) == settings
    policies = {
        READ: {"read": [run.variables["folder"]]},
        WRITE: {"write": [run.variables["folder"]]},
        NETWORK: {"network": True},
        HOSTS: {"network": ["{}:{}".format(*run.variables["address"])]},
        PROCESSES: {"processes": True},
        OFF: {"confinement": "off"},
    }
    for setting in settings:
        assert run(code, policy=Policy(**policies[setting])).error is None


@pytest.mark.parametrize("code", **each(ORDINARY))
def test_an_error_that_needs_no_sandbox_gets_no_advice(run, code):
    confined, free = run(code).error, run(code, policy=Policy(confinement="off")).error
    assert (confined.kind, confined.type) == ("exception", free.type)
    assert advice_in(confined) == advice_in(free) == []


@pytest.mark.parametrize("place", ["'mine'", "path"])
@pytest.mark.parametrize("call", ["open({})", "open({}, 'w')", "sqlite3.connect({})"])
def test_a_files_mode_gets_no_advice(run, outside, place, call):
    outside.chmod(0)
    policy = Policy(write=[outside.parent] * HIDES_FILES)
    code = "os.open('mine', os.O_CREAT, 0)\n" + call.format(place)
    assert advice_in(run(code, policy=policy).error) == []


def test_a_refusal_in_an_earlier_step_explains_no_later_error(session, outside):
    value_of(session, "import sqlite3\ndef load(path): return sqlite3.connect(path)")
    assert advice_in(session.run(f"load({str(outside)!r})").error)
    assert advice_in(session.run("load('no/such.db')").error) == []


def test_of_several_refusals_the_one_that_was_raised_is_explained(run, outside):
    outside.with_name("other").touch()
    code = f"first = {IN_A_THREAD}(open, path)\nfirst.exception()\n"
    code += f"{IN_A_THREAD}(open, folder + '/other').exception()\nfirst.result()"
    assert str(outside) in advice_in(run(code).error)[0]


def test_a_move_between_two_mounts_gets_no_advice(run):
    assert advice_in(run("os.link('/proc/cpuinfo', 'mine')").error) == []


@pytest.mark.parametrize("family", ["AF_UNSPEC", "AF_INET"])
def test_a_name_that_cannot_be_looked_up_without_the_network_is_explained(run, family):
    code = f"socket.getaddrinfo('localhost', 1, socket.{family})"
    if (error := run(code).error) is not None:  # Some libcs know this name by themselves.
        assert NETWORK in str(error)
    assert run(code, policy=Policy(network=True)).error is None


@pytest.mark.parametrize("is_listed", [False, True])
def test_an_allowed_host_that_fails_gets_no_advice(run, listen, is_listed):
    def answer_in_plain_text():
        with server.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(b"HTTP/1.0 400 no TLS here\r\n\r\n")

    server, closed = listen(), socket.socket()
    threading.Thread(target=answer_in_plain_text, daemon=True).start()
    with closed:
        closed.bind(("127.0.0.1", 0))
        for peer, words in ((server, "SSL"), (closed, "Connection refused")):
            host = "{}:{}".format(*peer.getsockname())
            policy = Policy(network=[host] if is_listed else True)
            error = run(f"urllib.request.urlopen('https://{host}/')", policy=policy).error
            assert words in error.message
            assert advice_in(error) == []


@pytest.mark.parametrize(
    ("code", "name"),
    [("threading.Thread().start()", "threads"), ("subprocess.run('true')", "processes")],
)
def test_a_limit_that_is_named_ends_the_refusal(run, code, name):
    policy, least = Policy(processes=True), int(name == "threads")
    error = run(code, policy=policy, limits=Limits(**{name: least})).error
    assert SETTING.findall(str(error)) == [f"{name}=."]
    assert run(code, policy=policy, limits=Limits(**{name: 4})).error is None


def test_a_program_outside_the_grants_runs_once_it_is_copied_as_advised(run, outside):
    outside.write_text("#!/bin/sh\n")
    outside.chmod(0o755)
    policy = Policy(processes=True, read=[outside])
    assert "Copy" in advice_in(run("subprocess.run(path)", policy=policy).error)[0]
    assert run("subprocess.run(shutil.copy(path, './a'), check=True)", policy=policy).error is None


@pytest.mark.parametrize("code", ["os.fork()", "socket.socket()"])
def test_a_setting_that_needs_the_gate_is_not_named_without_one(code):
    with Kernel(has_listener=False).pool() as pool:
        text = str(pool.session().run(PRELUDE + code).error)
    assert "does not allow" in text
    assert {PROCESSES, HOSTS}.isdisjoint(SETTING.findall(text))


@pytest.mark.parametrize(
    ("rules", "policy", "code"),
    [
        ({"socket": errno.EPERM}, "network=True", "socket.socket()"),
        ({"socket": errno.EPERM}, "confinement='off'", "socket.socket()"),
        ({"socket": 1, "seccomp": 1}, "confinement='best_effort'", "socket.socket()"),
        ({"mkdirat": errno.EACCES}, "", "os.mkdir('a', dir_fd=os.open('.', 0))"),
    ],
)
def test_a_refusal_by_an_outer_sandbox_gets_no_advice(rules, policy, code):
    if "mkdirat" in rules and HIDES_FILES:
        not_applicable("a worker needs that call to make its root folder")
    host = f"from stepbox import *; print(run({PRELUDE + code!r}, policy=Policy({policy})).error)"
    outer = [sys.executable, Path(__file__).with_name("outer_sandbox.py"), json.dumps(rules)]
    text = subprocess.check_output([*outer, "-c", host], text=True, timeout=120)
    assert "PermissionError" in text
    assert "sandbox" not in text and not SETTING.search(text)
