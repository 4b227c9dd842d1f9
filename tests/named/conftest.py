import contextlib

import pytest

import stepbox
from server import Server

FLAGS = {"max_named": "max-sessions"}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(params=["local", "remote"])
def start(request, store):
    """Starts one more process on the test's store, as it were, and gives its pool."""

    def make(**options):
        options = {"store": store} | options
        if request.param == "local":
            pool = stack.enter_context(stepbox.Pool(**options))
            pool.stop = pool.close
            return pool
        flags = [
            f"--{FLAGS.get(name, name).replace('_', '-')}={value}"
            for name, value in options.items()
            if value is not None
        ]
        server = stack.enter_context(Server("--jobs=1", *flags))
        pool = stack.enter_context(stepbox.connect(server.url))
        pool.stop = lambda: (server.process.terminate(), server.process.wait())
        return pool

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with Server("--jobs=1", "--store", tmp_path_factory.mktemp("store")) as server:
        yield server


@pytest.fixture(params=["local", "remote"])
def pool(request, store):
    """One that a test does not stop. The name "a" is free in it."""
    if request.param == "local":
        made = stepbox.Pool(store=store)
    else:
        made = stepbox.connect(request.getfixturevalue("shared_server").url)
    with made:
        yield made
        made.delete("a")
