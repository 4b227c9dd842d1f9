"""A test that takes `sandbox` runs on each kind of kernel, and once more as its own control."""

import contextlib
import socket

import pytest

from security.harness import CONFINED, CONTROL, GATED, SECRET, Bystander, Sandbox


@pytest.fixture(scope="session")
def pools():
    pools = {}
    yield pools
    for pool in pools.values():
        pool.close()


def _sandboxes(kernels):
    @pytest.fixture(params=kernels.values(), ids=list(kernels))
    def fixture(request, pools):
        with contextlib.ExitStack() as stack:
            yield Sandbox(request.param, pools, stack)

    return fixture


sandbox = _sandboxes(CONFINED | CONTROL)
# Without the control, for what must work. `gated` has only the kernels that can roll back.
confined = _sandboxes(CONFINED)
gated = _sandboxes(GATED)
gated_or_control = _sandboxes(GATED | CONTROL)


@pytest.fixture
def outside(tmp_path):
    """A file with a secret, in a folder that no session is granted."""
    path = tmp_path / "outside" / "secret.txt"
    path.parent.mkdir()
    path.write_text(SECRET)
    return path


@pytest.fixture
def bystander():
    with Bystander.running() as process:
        yield process


@pytest.fixture
def listen():
    """Makes the test's own sockets, on loopback unless given a Unix address."""
    with contextlib.ExitStack() as stack:

        def make(kind=socket.SOCK_STREAM, unix=None):
            family = socket.AF_INET if unix is None else socket.AF_UNIX
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(unix or ("127.0.0.1", 0))
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server

        yield make
