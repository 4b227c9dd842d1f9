"""Hosts that exit at a bad moment, run greenlets, or have other threads with work to do."""

import ctypes
import gc
import importlib.util
import threading
import time

import pytest

import stepbox
from processes import eventually, run_host

PATCHES = {
    "gevent": "import gevent as library, gevent.monkey; library.monkey.patch_all()",
    "eventlet": "import warnings; warnings.simplefilter('ignore')\n"
    "import eventlet as library; library.monkey_patch()",
}
GREEN_TOOLS = """
import asyncio
def green(n):
    library.sleep(0.01)
    return n
async def awaited(n):
    await asyncio.sleep(0.01)
    return n
tools = {"green": green, "awaited": awaited, "wrapped": lambda n: awaited(n)}
"""


@pytest.fixture(params=PATCHES)
def run_green_host(request):
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"needs {request.param}")
    return lambda program: run_host(PATCHES[request.param] + GREEN_TOOLS + program)


def test_with_greenlets_tools_are_served_on_helper_threads_too(run_green_host):
    assert run_green_host("""
threaded = "import concurrent.futures as f; f.ThreadPoolExecutor().submit(green, 2).result()"
for tool_timeout in (None, 20):
    with stepbox.Session(tools=tools, limits=stepbox.Limits(tool_timeout=tool_timeout)) as session:
        print(session.run("green(1)").value, session.fork().run(threaded).value)
with stepbox.Pool() as pool:
    print([result.value for result in pool.map(["green(3)", threaded], tools=tools)])
""") == ["1 2", "1 2", "[3, 2]"]


@pytest.mark.parametrize("run_green_host", ["gevent"], indirect=True)
def test_under_gevent_async_tools_are_served(run_green_host):
    assert run_green_host("""
print(stepbox.run("awaited(1), wrapped(2)", tools=tools).value)
async def main():
    async with stepbox.AsyncSession(tools=tools) as session:
        print((await session.run("green(3), awaited(4)")).value, await session.list_files())
asyncio.run(main())
""") == ["(1, 2)", "(3, 4) []"]


@pytest.mark.parametrize("run_green_host", ["eventlet"], indirect=True)
def test_under_eventlet_an_async_tool_fails_with_the_cause(run_green_host):
    [message] = run_green_host("print(stepbox.run('awaited(1)', tools=tools).error.message)")
    assert "cannot run under eventlet" in message


def test_other_greenlets_run_during_a_step_and_a_timeout_can_end_it(run_green_host):
    assert run_green_host("""
from concurrent.futures import ThreadPoolExecutor
in_greenlet = ThreadPoolExecutor(12).submit
sessions = [stepbox.Session() for _ in range(12)]
code = "import os, time\\nwhile not os.path.exists('go'): time.sleep(0.05)\\n1"
steps = [in_greenlet(session.run, "open('here', 'w').close()\\n" + code) for session in sessions]
while not all((session.workspace / "here").exists() for session in sessions):
    library.sleep(0.01)
for session in sessions:
    (session.workspace / "go").touch()
print(sum(step.result().value for step in steps))
session.run("x = 1")
with library.Timeout(0.3, False):
    session.run("x = 2\\ntime.sleep(100)")
print(session.run("x").value)
""") == ["12", "1"]


def turns_of_another_thread(action):
    """When a thread that wants the GIL every millisecond got it, while `action` ran."""
    turns, done = [], threading.Event()

    def take_turns():
        while not done.wait(0.001):
            turns.append(time.monotonic())

    thread = threading.Thread(target=take_turns)
    thread.start()
    try:
        start = time.monotonic()
        action()
        end = time.monotonic()
    finally:
        done.set()
        thread.join()
    return [turn for turn in turns if start < turn < end]


@pytest.mark.slow
def test_other_threads_run_while_a_large_value_is_decoded():
    from stepbox import _core
    from stepbox._host.values.converter import HostConverter

    converter, kept = HostConverter(), []
    encoded = _core.encode([[n] for n in range(1_000_000)], converter)
    turns = turns_of_another_thread(lambda: kept.append(_core.decode(encoded, converter, 1 << 40)))
    assert len(turns) > 2


def test_other_threads_run_while_a_collected_sessions_workspace_is_removed():
    sessions = [stepbox.Session(limits=stepbox.Limits(timeout=200))]
    workspace = sessions[0].workspace
    links = "import os\nopen('0', 'w').close()\nfor n in range(1, 20_000): os.link('0', str(n))"
    sessions[0].run(links).raise_for_error()
    gc.collect()
    assert len(turns_of_another_thread(sessions.clear)) > 2
    assert not workspace.exists()


WAITS_ON_THE_HOST = {"a tool call": "tool()", "much output": "print('x' * 3_000_000)"}


@pytest.mark.parametrize("code", WAITS_ON_THE_HOST.values(), ids=WAITS_ON_THE_HOST)
def test_a_wait_for_a_host_whose_gil_is_taken_is_not_the_steps_time(make_session, code):
    session = make_session(tools={"tool": lambda: 1})
    session.run("import time")

    def hold_the_gil():
        assert eventually((session.workspace / "started").exists)
        ctypes.PyDLL(None).sleep(3)

    thread = threading.Thread(target=hold_the_gil)
    thread.start()
    step = f"open('started', 'w').close()\ntime.sleep(0.4)\n{code}"
    result = session.run(step, limits=stepbox.Limits(timeout=2))
    thread.join()
    assert result.error is None
