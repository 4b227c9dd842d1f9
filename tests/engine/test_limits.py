"""Each limit: what it counts, what it says, and what becomes of the variables."""

import asyncio
import threading
import time

import pytest

from cases import LONG_SLEEP, STUCK_IN_C
from stepbox import AsyncSession, Limits, Opaque

SPIN = "for _ in range(10**13): pass"
STOPS = {
    "computing": ({"timeout": 0.3}, STUCK_IN_C, "timeout", "computing at its time limit of 0.3 s"),
    "waiting": ({"timeout": 0.6}, LONG_SLEEP, "timeout", "waiting at its time limit of 0.6 s"),
    "total": ({"total_timeout": 0.3}, SPIN, "timeout", "of 0.3 s"),
    "cpu": ({"cpu_time": 0.1}, STUCK_IN_C, "timeout", "0.1 s of CPU time"),
    "growth": (
        {"memory": "64MiB"},
        "rows = [str(n) * 1000 for n in range(10**6)]",
        "memory",
        ", over the memory limit of 64 MiB",  # After MiB, or bytes if those would round to 64.
    ),
    "allocation": (
        {"memory": "100MB"},
        "bytearray(5 * 10**9)",
        "memory",
        "5 GB at once, over the memory limit of 100 MB",
    ),
    "disk": (
        {"disk": "1MiB"},
        f"open('big', 'wb').write(bytes(3 << 20)); {LONG_SLEEP}",
        "disk",
        "disk limit of 1 MiB",
    ),
    "operations": ({"operations": 1000}, SPIN, "operations", "limit of 1,000 loop turns"),
    "while": ({"while_iterations": 50}, "while len(kept) < 9: pass", "operations", "of 50 turns"),
    "tools": ({"tool_calls": 3}, "for _ in range(9): nap(0)", "tool_calls", "of 3 tool calls"),
}


@pytest.fixture
def session(make_session):
    session = make_session(tools={"nap": lambda seconds: time.sleep(seconds)})
    session.run("import threading, time\nkept = [1]")
    return session


@pytest.mark.parametrize(("limit", "code", "kind", "words"), STOPS.values(), ids=STOPS)
def test_a_stop_names_its_limit_and_line_and_rolls_back(session, limit, code, kind, words):
    step = f"kept.append(2); new = 1\nprint('so far')\n{code}"
    result = session.run(step, limits=Limits(**limit))
    error = result.error
    assert (error.kind, error.type, error.line, result.state) == (kind, None, 3, "rolled_back")
    assert words in error.message
    assert result.stdout == "so far\n"
    for part in (f"Limits.{next(iter(limit))}", "at line 3", code, "rolled back", "not undone"):
        assert part in str(error)
    assert session.run("kept, 'new' in globals()").value == ([1], False)


def test_a_stop_in_an_earlier_function_shows_both_lines(session):
    session.run(f"def slow():\n    return {STUCK_IN_C}")
    error = session.run("a = 1\nb = 2\nslow()", limits=Limits(timeout=0.3)).error
    assert error.line == 3
    assert f'File "<step 2>", line 2, in slow\n    return {STUCK_IN_C}\n' in error.traceback


def test_a_stop_in_deep_recursion_has_a_short_traceback(session):
    code = f"def down(n):\n    if n: down(n - 1)\n    {STUCK_IN_C}\ndown(500)"
    error = session.run(code, limits=Limits(timeout=0.3)).error
    assert error.line == 3
    assert "down(500)" in error.traceback
    assert error.traceback.count("\n") < 12


def test_a_stop_in_an_await_shows_the_function_that_waits(session):
    session.run(
        "import asyncio\nasync def wait():\n    await asyncio.sleep(600)\nawait asyncio.sleep(0)"
    )
    error = session.run("x = 1\nawait wait()", limits=Limits(timeout=0.3)).error
    assert error.line == 2
    assert "line 3, in wait\n    await asyncio.sleep(600)\n" in error.traceback


def test_a_step_that_blocks_all_signals_still_ends(session):
    code = f"import signal\nsignal.pthread_sigmask(0, signal.valid_signals())\n{STUCK_IN_C}"
    result = session.run(code, limits=Limits(timeout=0.2))
    assert (result.error.kind, result.state) == ("timeout", "rolled_back")


def test_only_the_given_fields_override_and_only_for_one_step(make_session):
    session = make_session(limits=Limits(output=10, while_iterations=5))
    code = "print('x' * 50)\nn = 0\nwhile n < 9: n += 1"
    freed = session.run(code, limits=Limits(while_iterations=None))
    assert freed.ok
    assert "omitted" in freed.stdout
    assert session.run(code).error.kind == "operations"


def test_a_step_may_have_more_memory_than_the_session_for_itself(make_session):
    session = make_session(limits=Limits(memory="48MiB"))
    roomy = Limits(memory="512MiB")
    assert session.run("big = b'x' * (64 << 20)", limits=roomy).ok
    assert session.run("len(big)").error.kind == "memory"
    assert session.run("size = len(big)\ndel big", limits=roomy).ok
    assert session.run("size").value == 64 << 20


def test_every_limit_can_be_off(make_session):
    off = Limits(**dict.fromkeys(Limits()._fields()))
    assert len(make_session(limits=off).run("print('x' * 60_000)").stdout) == 60_001


def test_the_timeout_pauses_while_a_tool_runs(session):
    assert session.run("nap(1.2)", limits=Limits(timeout=1)).ok


def test_cpu_burnt_during_a_tool_call_counts_against_the_timeout(session):
    code = f"threading.Timer(0.05, lambda: {STUCK_IN_C}).start()\nnap(600)"
    result = session.run(code, limits=Limits(timeout=0.3, tool_timeout=600))
    assert "Limits.timeout" in result.error.message


def test_the_total_timeout_includes_tools(session):
    """`run` makes a plain call on its own thread, so the call has ended by the report."""
    error = session.run("nap(0.8)", limits=Limits(total_timeout=0.4)).error
    assert error.kind == "timeout"
    assert "its time limit of 0.4 s (Limits.total_timeout) while the tool nap ran" in error.message


def test_the_total_timeout_does_not_wait_for_an_async_tool():
    async def nap():
        await asyncio.Event().wait()

    async def main():
        async with AsyncSession(tools={"nap": nap}) as session:
            return (await session.run("nap()", limits=Limits(total_timeout=1))).error

    error = asyncio.run(main())
    assert error.kind == "timeout"
    assert "still waiting for the tool nap at its time limit of 1 s" in error.message


def test_a_tool_timeout_is_an_exception_that_the_code_can_catch(make_session):
    release = threading.Event()
    session = make_session(tools={"hang": release.wait}, limits=Limits(tool_timeout=0.05))
    result = session.run("try:\n    hang()\nexcept TimeoutError as error:\n    print(error)")
    release.set()
    assert result.ok
    assert "Limits.tool_timeout" in result.stdout


def test_waiting_costs_no_cpu_time(session):
    usage = session.run("time.sleep(0.4)", limits=Limits(cpu_time=0.3)).usage
    assert usage.cpu_time < 0.3 < usage.wall_time


def test_cpu_time_counts_all_threads(session):
    code = f"threading.Thread(target=lambda: {STUCK_IN_C}).start()\n{LONG_SLEEP}"
    result = session.run(code, limits=Limits(cpu_time=0.1))
    assert "Limits.cpu_time" in result.error.message


def test_an_allocation_over_the_limit_is_never_touched_and_cannot_be_caught(session):
    result = session.run("try:\n    [0] * 10**10\nexcept MemoryError:\n    pass")
    assert result.error.kind == "memory"
    assert result.usage.peak_memory < 100 << 20


def test_memory_counts_shared_pages_but_not_mapped_files(session):
    with (session.workspace / "data").open("wb") as file:
        file.truncate(64 << 20)
    small = Limits(memory="48MiB")
    read = "import mmap\nf = open('data')\nm = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)\n"
    assert session.run(read + "m.find(b'x')", limits=small).value == -1
    fill = "m = mmap.mmap(-1, 64 << 20)\nfor _ in range(64): m.write(bytes(1 << 20))"
    assert session.run(fill, limits=small).error.kind == "memory"


def test_after_the_disk_limit_the_files_stay_and_can_be_deleted(make_session):
    session = make_session(limits=Limits(disk="1MiB"))
    assert session.run("open('big', 'wb').write(bytes(2 << 20))").error.kind == "disk"
    assert (session.workspace / "big").exists()
    assert session.run("import os\nos.remove('big')").ok


def test_what_others_delete_meanwhile_does_not_hide_growth(make_session, tmp_path):
    (other := tmp_path / "other").write_bytes(bytes(16 << 20))
    (workspace := tmp_path / "workspace").mkdir()
    for number in range(5000):  # Too many to count after every step.
        (workspace / str(number)).touch()
    session = make_session(
        workspace=workspace, limits=Limits(disk="1MiB"), tools={"free": lambda: other.unlink()}
    )
    assert session.run("1").ok
    assert session.run("free()\nopen('big', 'wb').write(bytes(2 << 20))").error.kind == "disk"


def test_a_huge_integer_is_refused_and_the_variables_are_kept(session):
    result = session.run("n = 5000 * kept[0]\n2**n", limits=Limits(int_bits=1000))
    assert (result.error.kind, result.error.line, result.state) == ("int_size", 2, "kept")
    assert session.run("n").value == 5000


def test_exactly_the_allowed_tool_calls_are_made_in_each_step(make_session):
    calls = []
    session = make_session(tools={"note": calls.append}, limits=Limits(tool_calls=3))
    assert session.run("for n in range(3): note(n)").ok
    assert len(session.run("for n in range(9): note(n)").tool_calls) == 3
    assert calls == [0, 1, 2] * 2


def test_a_thread_over_the_limit_cannot_start(session):
    code = "go = threading.Event()\nfor n in range(1, 99): threading.Thread(target=go.wait).start()"
    error = session.run(code, limits=Limits(threads=4)).error
    assert (error.kind, error.type) == ("exception", "RuntimeError")
    assert "threads" in str(error)
    assert session.run("threading.active_count()").value == 4


def test_value_size_bounds_what_leaves_the_session(session):
    small = Limits(value_size="10KiB")
    assert isinstance(session.run("'x' * 20_000", limits=small).value, Opaque)
    for code in ("final_answer('x' * 20_000)", "nap('x' * 20_000)"):
        error = session.run(code, limits=small).error
        assert error.type == "TypeError"
        assert "value_size" in error.message
