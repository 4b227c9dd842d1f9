"""Each engine, used as its own documentation recommends. A step's last line is its value."""

from __future__ import annotations

import importlib.util
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import stepbox

Run = Callable[[str], Any]
Tools = dict[str, Callable[..., Any]]
# Opens a session, given its tools.
Engine = Callable[[Tools], AbstractContextManager[Run]]

# Every engine's numpy uses all the cores.
ENVIRONMENT = {"LANG": "C.UTF-8"}


def value_of(result: stepbox.Result) -> Any:
    if result.error is not None:
        result.raise_for_error()
    return result.value


def stepbox_engine(pool: stepbox.Pool, **options: Any) -> Engine:
    @contextmanager
    def session(tools: Tools) -> Iterator[Run]:
        with pool.session(tools=tools or None, **options) as box:
            yield lambda code: value_of(box.run(code))

    return session


@contextmanager
def cpython(tools: Tools) -> Iterator[Run]:
    near, far = socket.socketpair()
    command = [sys.executable, str(Path(__file__).with_name("bare.py")), str(far.fileno())]

    def run(code: str) -> Any:
        near.send(code.encode())
        return pickle.loads(near.recv(1 << 16))

    with subprocess.Popen(command, pass_fds=[far.fileno()], env=ENVIRONMENT), near:
        far.close()
        yield run


@contextmanager
def smolagents(tools: Tools) -> Iterator[Run]:
    from smolagents import LocalPythonExecutor

    executor = LocalPythonExecutor(["*"])
    executor.send_tools(tools)
    yield lambda code: executor(code).output


def _monty(stack: ExitStack) -> Engine:
    from pydantic_monty import Monty

    pool = stack.enter_context(Monty())

    @contextmanager
    def session(tools: Tools) -> Iterator[Run]:
        # The limits that stepbox has by default, and room for the benchmark's tool calls.
        limits = {"max_feed_duration_secs": 30, "max_memory": 2 << 30, "max_suspensions": 10**9}
        with pool.checkout(limits=limits) as box:
            yield lambda code: box.feed_run(code, external_lookup=tools or None)

    return session


def _with_last_line(code: str, pattern: str) -> str:
    statements, _, expression = code.rstrip().rpartition("\n")
    return f"{statements}\n{pattern.format(expression)}"


@contextmanager
def _eryx(tools: Tools) -> Iterator[Run]:
    import eryx

    callbacks = [{"name": name, "fn": tool, "description": name} for name, tool in tools.items()]
    box = eryx.Session(callbacks=callbacks) if tools else eryx.Session()

    def run(code: str) -> Any:
        for name in tools:
            code = code.replace(f"{name}(", f"await {name}(")
        return box.execute(_with_last_line(code, "result = {}")).result

    yield run


@contextmanager
def _sandlock(tools: Tools) -> Iterator[Run]:
    """It confines a command, so each step is a new interpreter and keeps no variables."""
    from ast import literal_eval

    from sandlock import Sandbox

    folders = ["/usr", "/lib", "/lib64", "/etc", sys.prefix, sys.base_prefix]
    with Sandbox(fs_readable=list(filter(os.path.exists, folders))) as box:

        def run(code: str) -> Any:
            program = _with_last_line(code, "print(repr({}))")
            result = box.run([sys.executable, "-c", program], timeout=30)
            if not result.success:
                raise ValueError(result.stderr)
            return literal_eval(result.stdout.decode().splitlines()[-1])

        yield run


class Field:
    """The engines of one run, and the sessions that are open in them."""

    def __init__(self, stack: ExitStack, has_peers: bool) -> None:
        self.pool = stack.enter_context(stepbox.Pool())
        self.has_peers = has_peers
        self.peers: dict[str, Engine] = {}
        self.stateless_peers: dict[str, Engine] = {}
        if not has_peers:
            return
        self.peers["smolagents"] = smolagents
        if importlib.util.find_spec("pydantic_monty"):
            self.peers["Monty"] = _monty(stack)
        if importlib.util.find_spec("eryx"):
            self.peers["pyeryx"] = _eryx
        if importlib.util.find_spec("sandlock"):
            self.stateless_peers["sandlock"] = _sandlock

    def one_shot_engines(self) -> dict[str, Engine]:
        return {"stepbox": stepbox_engine(self.pool), **self.peers, **self.stateless_peers}

    @contextmanager
    def sessions(self, tools: Tools | None = None, **options: Any) -> Iterator[dict[str, Run]]:
        """A session in each engine that keeps variables. `options` are for stepbox's."""
        engines = {"stepbox": stepbox_engine(self.pool, **options), "CPython": cpython}
        with ExitStack() as stack:
            yield {
                name: stack.enter_context(engine(tools or {}))
                for name, engine in (engines | self.peers).items()
            }
