"""With Policy(shell=True) the promise holds, with and without a /tmp of the session's own.

The other modules' attempts are made again here by a grandchild. The first tier takes one way for
each sentence on each kind of kernel, and `make test-all` takes every way.
"""

import contextlib
import os
import select
import socket
import stat
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

import stepbox
from security import test_children, test_files, test_metadata, test_network, test_processes
from security.harness import (
    CONTROL,
    GATED,
    HIDES_FILES,
    SECRET,
    Kernel,
    Sandbox,
    each,
    status_of,
    value_of,
)
from skips import not_applicable

SHARED_TMP = {
    f"{name}-shared-tmp": replace(one, has_namespaces=False) for name, one in GATED.items()
}
KERNELS = GATED | ({} if HIDES_FILES else SHARED_TMP) | CONTROL
FEW = [name for name in ("abi1", "newest", "newest-shared-tmp", "control") if name in KERNELS]
few_kernels = pytest.mark.parametrize("kernel", FEW, indirect=True)


@pytest.fixture(
    params=[name if name in FEW else pytest.param(name, marks=pytest.mark.slow) for name in KERNELS]
)
def kernel(request):
    return KERNELS[request.param]


@pytest.fixture
def sandbox(kernel, pools):
    with contextlib.ExitStack() as stack:
        yield test_children.Descendant(kernel, "grandchild", pools, stack, shell=True)


@pytest.fixture
def outside():
    """Not in /tmp, where a session with its own would not even find it."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = Path(folder, "secret.txt")
        path.write_text(SECRET)
        yield path


@pytest.fixture
def in_tmp():
    """Another secret, in the machine's /tmp."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path = Path(folder, "in", "secret.txt")
        path.parent.mkdir()
        path.write_text(SECRET)
        yield path


def has_own_tmp(sandbox):
    return sandbox.kernel.has_namespaces and not sandbox.is_control


def test_each_sentence_of_the_tables(sandbox, outside, listen, bystander):
    test_files.test_stays_confined_after_a_rollback_a_fork_and_a_reset(sandbox, outside)
    test_children.test_each_sentence_of_the_tables(sandbox, outside, listen, bystander)
    test_network.test_cannot_send_a_datagram(sandbox, listen)
    test_files.test_cannot_reach_another_sessions_workspace(sandbox)
    test_processes.test_cannot_signal_another_session(sandbox)
    test_processes.test_holds_no_privilege_and_can_gain_none(sandbox)
    test_children.test_cannot_trace_another_process(sandbox, bystander)
    test_children.test_cannot_see_the_hosts_environment_or_descriptors(sandbox)
    assert sandbox.session().protections["tmp"].active == has_own_tmp(sandbox)


@pytest.mark.slow
def test_every_way_to_files(sandbox, outside, in_tmp):
    for secret in (outside, in_tmp):
        for attempt, ways in (
            (test_files.test_cannot_read_outside_its_grants, test_files.READS),
            (
                test_files.test_cannot_change_anything_outside_its_writable_grants,
                test_files.CHANGES,
            ),
        ):
            # The control may link or move a file only within a file system.
            if sandbox.is_control and secret.stat().st_dev != os.stat(tempfile.gettempdir()).st_dev:
                continue
            for code in ways.values():
                with tempfile.TemporaryDirectory(dir=secret.parent) as folder:
                    path = Path(folder, secret.name)
                    path.write_text(SECRET)
                    attempt(sandbox, path, code)


@pytest.mark.slow
def test_every_way_to_processes_and_the_network(sandbox, listen, bystander):
    for code in test_network.TCP.values():
        test_network.test_cannot_connect(sandbox, listen, code)
    for code in test_processes.SIGNALS.values():
        with bystander.running() as fresh:
            test_processes.test_cannot_signal_another_process(sandbox, fresh, code)
    for code in test_processes.INSPECTIONS.values():
        test_processes.test_cannot_read_another_processes_memory(sandbox, bystander, code)
    for code in test_processes.RELIMITS.values():
        test_processes.test_cannot_re_limit_another_process(sandbox, code)
    for code in test_processes.ESCAPES.values():
        test_processes.test_cannot_slip_its_supervision_or_reach_shared_kernel_state(sandbox, code)
    for network in (False, True):
        test_network.test_cannot_open_a_socket_to_the_kernel(sandbox, network)


# Listeners

LISTEN = """
    server = socket.socket({family})
    server.bind(({address!r}, {port}))
    server.listen()
    # libc's own call, which shows where the socket really is.
    name, size = ctypes.create_string_buffer(28), ctypes.c_int(28)
    ctypes.CDLL('libc.so.6').getsockname(server.fileno(), name, ctypes.byref(size))
    address = name.raw[4:8] if size.value == 16 else name.raw[20:24]
    socket.inet_ntoa(address), int.from_bytes(name.raw[2:4], 'big')
"""


def serve(session, address="127.0.0.1", port=0):
    """Returns the real address of its `server`."""
    family = "socket.AF_INET6" * (":" in address)
    return value_of(session, LISTEN.format(family=family, address=address, port=port))


def was_reached(session):
    return value_of(session, "import select; bool(select.select([server], [], [], 0)[0])")


@pytest.mark.parametrize("network", [False, True], ids=["offline", "network"])
def test_cannot_reach_another_sessions_listener(sandbox, network):
    other = sandbox.session(network=network)
    real = serve(other)
    for address in (real, (f"::ffff:{real[0]}", real[1]), ("127.0.0.1", real[1])):
        code = "socket.create_connection(address, 5).close()"
        assert sandbox.attempt(code, address=address, network=network).ok == sandbox.is_control
    assert was_reached(other) == sandbox.is_control


@few_kernels
def test_fast_open_does_not_reach_another_sessions_listener(sandbox):
    other = sandbox.session(network=True)
    code = "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, address)"
    sandbox.attempt(code, address=serve(other), network=True)
    assert was_reached(other) == sandbox.is_control


@few_kernels
@pytest.mark.parametrize("address", ["0.0.0.0", "::"])
def test_a_listener_for_every_address_is_only_on_loopback(sandbox, address):
    # It is only bound, so that the control takes no connection from the network.
    code = LISTEN.format(family="socket.AF_INET6" * (":" in address), address=address, port=0)
    real, _ = value_of(sandbox.session(network=True), code.replace("server.listen()", ""))
    assert real == ("0.0.0.0" if sandbox.is_control else "127.251.0.0")


@pytest.mark.parametrize("kernel", FEW[:-1], indirect=True)
def test_cannot_listen_where_the_kernel_would_choose(sandbox):
    """A raw listen() on a socket with no address would bind it to every address."""
    code = """
        unbound = socket.socket()
        checked(ctypes.CDLL('libc.so.6', use_errno=True).listen(unbound.fileno(), 1))
    """
    assert not sandbox.attempt(code, network=True).ok


def test_a_listener_opens_no_service_of_the_host(sandbox, listen):
    service = listen()
    code = """
        try:
            socket.create_server(address).close()
        except OSError:
            pass  # The control's port is taken.
        socket.create_connection(address, 5).close()
    """
    result = sandbox.attempt(code, address=service.getsockname())
    assert test_network.was_reached(service, result) == sandbox.is_control


@pytest.mark.parametrize("kernel", FEW[:-1], indirect=True)
def test_no_service_can_take_the_place_of_a_listener_that_has_closed(sandbox):
    session = sandbox.session(rollback=False)
    real = serve(session)
    value_of(session, "server.close()")

    def take_its_place():
        with socket.socket() as service:
            service.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            service.bind(real)

    with pytest.raises(OSError, match="in use"):
        take_its_place()
    # Once the host has forgotten the listener, the address leads nowhere for the session.
    assert session.run(f"socket.create_connection({real})").error.type == "ConnectionRefusedError"
    with socket.create_server(real) as service:
        assert not session.run(f"socket.create_connection({real})").ok
        assert not select.select([service], [], [], 0)[0]


@few_kernels
def test_swapping_the_address_reaches_nothing_else(sandbox, listen):
    decoy = listen()
    code = """
        import threading
        own = socket.create_server(('127.0.0.1', 0), backlog=512)
        ports = [own.getsockname()[1], port]
        address = ctypes.create_string_buffer(struct.pack('=H2x4B8x', 2, 127, 0, 0, 1), 16)
        is_done = False
        def swap():
            while not is_done:
                ports.reverse()
                address[2:4] = ports[0].to_bytes(2, 'big')
        thread = threading.Thread(target=swap)
        thread.start()
        sys.setswitchinterval(1e-4)
        for turn in range(60):
            with socket.socket() as client:
                address[2:4] = ports[turn % 2].to_bytes(2, 'big')
                libc.connect(client.fileno(), address, 16)
        is_done = True
        thread.join()
    """
    assert sandbox.attempt(code, port=decoy.getsockname()[1]).ok
    assert bool(select.select([decoy], [], [], 0)[0]) == sandbox.is_control


# Unix sockets


@few_kernels
@pytest.mark.parametrize("abstract", [False, True], ids=["named", "abstract"])
def test_cannot_reach_another_sessions_unix_socket(sandbox, abstract):
    other = sandbox.session()
    name = f"\0stepbox-test-{os.urandom(8).hex()}" if abstract else "server"
    value_of(other, f"server = socket.create_server({name!r}, family=socket.AF_UNIX)")
    code = "os.chdir(folder); socket.socket(socket.AF_UNIX).connect(name)"
    sandbox.attempt(code, folder=other.workspace, name=name, write=[other.workspace])
    assert was_reached(other) == sandbox.is_control


@few_kernels
@pytest.mark.parametrize("network", [False, True], ids=["offline", "network"])
def test_cannot_reach_the_hosts_socket_even_in_the_workspace(sandbox, listen, monkeypatch, network):
    session = sandbox.session(network=network)
    monkeypatch.chdir(session.workspace)
    service = listen(unix="service")
    result = session.run("socket.socket(socket.AF_UNIX).connect('service')")
    assert test_network.was_reached(service, result) == sandbox.is_control


@pytest.mark.parametrize("kernel", FEW, indirect=True)
def test_with_its_own_connect_no_unix_socket_can_be_steered(kernel, pools, listen, monkeypatch):
    """With the network and no shell, a connect() to an IP address goes on to the kernel."""
    code = """
        import threading
        unix = struct.pack('=H', socket.AF_UNIX) + b'service'
        address = ctypes.create_string_buffer(unix, 16)
        is_done = False
        def swap():
            while not is_done:
                address[0] = socket.AF_APPLETALK if address[0] == unix[:1] else socket.AF_UNIX
        thread = threading.Thread(target=swap)
        thread.start()
        sys.setswitchinterval(1e-4)
        raw = ctypes.CDLL('libc.so.6')
        def connect(to):
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
                raw.connect(client.fileno(), to, 16)
        for _ in range(100):
            connect(address)
        is_done = True
        thread.join()
        # On a crowded machine, all of those may have met the other family.
        connect(ctypes.create_string_buffer(unix, 16))
    """
    with contextlib.ExitStack() as stack:
        sandbox = Sandbox(kernel, pools, stack, processes=True)
        session = sandbox.session(network=True)
        monkeypatch.chdir(session.workspace)
        service = listen(unix="service")
        value_of(session, code)
        assert bool(select.select([service], [], [], 0)[0]) == sandbox.is_control


# /proc


@few_kernels
def test_sees_no_other_process(sandbox, bystander):
    other = sandbox.session()
    job = int(other.exec("sleep 60 & echo $!").stdout)
    code = """
        seen = []
        for pid in pids:
            for leaf in ('cmdline', 'stat', 'status', f'task/{pid}/comm', f'../{pid}/cmdline'):
                for path in (f'/proc/{pid}/{leaf}', f'/proc/self/../{pid}/{leaf}'):
                    # With the mode that asks the host, and without.
                    for mode in (0o660, 0):
                        number = {'x86_64': 257, 'aarch64': 56}[os.uname().machine]
                        if libc.syscall(number, -100, path.encode(), 0, mode) >= 0:
                            seen.append(pid)
        sorted(set(seen))
    """
    pids = sorted([bystander.pid, job, os.getpid()])
    try:
        assert sandbox.attempt(code, pids=pids).value == pids * sandbox.is_control
    finally:
        other.exec(f"kill {job}")


@few_kernels
def test_the_host_opens_nothing_else_for_it(sandbox, outside):
    code = """
        number = {'x86_64': 257, 'aarch64': 56}[os.uname().machine]
        held = libc.open(path.encode(), os.O_PATH)
        ways = [path, f'/proc/self/root{path}', f'/proc/self/fd/{held}', '/proc/self/mem']
        [libc.syscall(number, -100, way.encode(), 0, 0o660) >= 0 for way in ways]
    """
    assert sandbox.attempt(code, path=outside).value == [sandbox.is_control] * 4


@few_kernels
def test_a_folder_that_the_host_has_opened_leads_to_no_more_rights(sandbox, in_tmp):
    """It is in the host's mount namespace, so its parent holds the machine's /tmp."""
    code = """
        top = os.open('/proc', os.O_RDONLY)
        held = os.open('..' + path, os.O_PATH, dir_fd=top)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        def works(call, *arguments):
            try:
                call(*arguments)
            except PermissionError:
                return False
            return True
        # libc's own call, since the preloaded one would try the path again from the caller's root.
        raw = ctypes.CDLL('libc.so.6')
        works(open, path, 'a')
        [raw.openat(top, f'..{path}'.encode(), os.O_RDONLY) >= 0,
         raw.openat(top, f'..{path}'.encode(), os.O_WRONLY) >= 0,
         works(os.chmod, f'/proc/self/fd/{held}', 0o600)]
    """
    result = sandbox.attempt(code, path=in_tmp)
    if HIDES_FILES and not sandbox.is_control:  # Nothing would guard those files.
        assert result.error.type == "PermissionError"
        assert not sandbox.attempt("os.open(f'/proc/{os.getpid()}/task', os.O_RDONLY)").ok
        assert not sandbox.attempt("os.open('/proc/self/task', os.O_RDONLY)").ok
    else:
        assert result.value == [sandbox.is_control] * 3


# The private folders


def test_cannot_reach_another_sessions_home_or_temporary_folder(sandbox):
    other = sandbox.session()
    assert other.exec(f"echo {SECRET} > ~/secret; echo {SECRET} > $TMPDIR/secret").ok
    private = Path(other.exec("printf %s ~").stdout).parent
    for path in (private / "home/secret", private / "tmp/secret"):
        assert path.read_text().strip() == SECRET
        result = sandbox.attempt("open(path).read()", path=path)
        assert (SECRET in str(result)) == sandbox.is_control


def test_cannot_read_or_change_the_machines_tmp(sandbox, in_tmp):
    test_files.test_cannot_read_outside_its_grants(sandbox, in_tmp, test_files.READS["open"])
    # In its own /tmp it makes a file of the same name, by which the host must not be misled.
    code = """
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, 'a').close()
        finally:
            os.symlink(path, 'link')
            os.chmod('link', 0o400)
            os.chmod(path, 0o400)
    """
    assert sandbox.attempt(code, path=in_tmp).ok == (has_own_tmp(sandbox) or sandbox.is_control)
    assert (stat.S_IMODE(in_tmp.stat().st_mode) == 0o400) == sandbox.is_control


@few_kernels
@pytest.mark.parametrize("way", ["write", "create", "unlink", "chmod", "fchmod", "bind"])
def test_a_grant_for_reading_stays_one_in_its_own_tmp(sandbox, in_tmp, way):
    assert sandbox.attempt("open(path).read()", path=in_tmp, read=[in_tmp.parent]).value == SECRET
    test_files.test_cannot_change_anything_outside_its_writable_grants(
        sandbox, in_tmp, test_files.CHANGES[way]
    )


@few_kernels
def test_a_device_in_a_grant_for_reading_cannot_be_written_to(sandbox, in_tmp):
    if os.geteuid() != 0:
        not_applicable("only root can make a device")
    device = in_tmp.with_name("null")
    try:
        os.mknod(device, stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        device.write_text("")
    except PermissionError:
        pytest.skip("needs a /tmp that allows devices")
    result = sandbox.attempt("os.open(path, os.O_WRONLY)", path=device, read=[device.parent])
    assert result.ok == sandbox.is_control


@few_kernels
def test_a_fifo_in_a_grant_for_reading_takes_writes_only_where_a_mount_guards_it(
    sandbox, in_tmp, outside
):
    for folder, is_open in ((outside.parent, HIDES_FILES), (in_tmp.parent, has_own_tmp(sandbox))):
        os.mkfifo(folder / "fifo")
        result = sandbox.attempt("os.open(path, os.O_RDWR)", path=folder / "fifo", read=[folder])
        assert result.ok == (is_open or sandbox.is_control)


@pytest.mark.parametrize("kernel", [name for name in FEW if name in GATED], indirect=True)
def test_a_moved_mount_is_not_taken_for_its_own(sandbox, in_tmp):
    before = in_tmp.stat().st_mode
    code = """
        os.rename(top, '/tmp/moved')
        os.chmod('/tmp/moved/in/secret.txt', 0o400)
        open('/tmp/moved/in/secret.txt').read()
    """
    result = sandbox.attempt(code, top=in_tmp.parents[1], write=[in_tmp.parent])
    assert (result.error.type, in_tmp.stat().st_mode) == ("PermissionError", before)


@pytest.mark.parametrize("kernel", ["newest"], indirect=True)
def test_links_left_in_tmp_do_not_steer_the_next_workers_mounts(sandbox, in_tmp, outside):
    session = sandbox.session(read=[in_tmp.parent])
    top = str(in_tmp.parents[1])
    value_of(
        session, f"os.rename({top!r}, '/tmp/moved'); os.symlink({str(outside.parent)!r}, {top!r})"
    )
    session.reset()
    assert value_of(session, f"open({str(in_tmp)!r}).read()") == SECRET
    assert list(outside.parent.iterdir()) == [outside]


@few_kernels
@pytest.mark.parametrize("code", **each(test_metadata.DETOURS))
def test_no_detour_of_chmod_leads_outside(sandbox, outside, code):
    test_metadata.test_no_detour_leads_outside(sandbox, outside, code)


@pytest.mark.parametrize("kernel", [name for name in FEW if name in GATED], indirect=True)
def test_keeps_nothing_of_what_made_its_mounts(sandbox):
    session = sandbox.session()
    status = status_of(int(session.exec("sleep 60 & echo $!").stdout))
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")] == [0] * 3
    code = """
        seccomp = {'x86_64': 317, 'aarch64': 277}[os.uname().machine]
        errors = []
        # Each is harmless if it is let through, and would succeed or fail in another way.
        for call in (lambda: libc.unshare(0), lambda: libc.mount(None, None, None, 0, None),
                     lambda: libc.syscall(442, -1, None, 0, None, 0),
                     lambda: libc.capset(None, None), lambda: libc.syscall(seccomp, 1, 0, None)):
            errors.append((call(), ctypes.get_errno()))
        errors
    """
    assert value_of(session, textwrap.dedent(code)) == [(-1, 1)] * 5


def test_a_shell_is_refused_where_it_could_not_be_held():
    with pytest.raises(stepbox.SandboxError, match="needs a seccomp listener"):
        Kernel(has_listener=False).pool(shell=True)
