"""Ray changes signal handlers and hooks, so it is never imported into the tests' own process."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import cases
from processes import children_of

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def environment():
    # Short, since the paths of Ray's sockets are made from it.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        os.mkdir(f"{folder}/tmp")
        yield {
            "PATH": os.environ["PATH"],
            "HOME": folder,  # Ray keeps the instance's token there.
            "TMPDIR": f"{folder}/tmp",
            # Or Ray finds its address by the route to a public DNS server, and listens on that.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            # A loaded machine must neither starve the actors nor make Ray kill them.
            "RAY_worker_niceness": "0",
            "RAY_memory_monitor_refresh_ms": "0",
        }


@pytest.fixture(scope="module")
def address(environment):
    command = [sys.executable, HERE / "ray_head.py", environment["HOME"]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as head:
        found = head.stdout.readline().strip()
        assert found.startswith("127.0.0.1:")
        yield found


@pytest.fixture
def batch(batch, environment):
    batch.environment = environment
    return batch


def actors(home):
    """The processes of the actors that write their logs under this instance's folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            is_actor = (process / "cmdline").read_bytes().startswith(b"ray::StepboxActor")
            if is_actor and any(home in os.readlink(each) for each in (process / "fd").iterdir()):
                found.append(int(process.name))
        except OSError:
            continue
    return found


def test_every_row_has_one_result_though_an_actor_is_killed(batch, gate, environment, address):
    programs = cases.humaneval() or {f"sum/{n}": f"{n} + 1" for n in range(164)}
    rows = [{"id": name, "code": code} for name, code in programs.items()]
    for place in (50, 100):
        rows[place]["code"] = gate.code + rows[place]["code"]
    batch.write(rows)
    process = batch.start("--ray", address, *gate.flags)
    batch.wait_until(lambda: gate.arrivals() == 2 or process.poll() is not None)
    victim, _ = actors(environment["HOME"])
    os.kill(victim, signal.SIGKILL)
    batch.wait_until(lambda: gate.arrivals() == 3 or process.poll() is not None)
    gate.open()
    assert "164 ok, 0 failed" in batch.finish(process)
    assert [row["id"] for row in batch.results()] == list(programs)
    batch.wait_until(lambda: not actors(environment["HOME"]))
    assert list(Path(environment["TMPDIR"]).glob("stepbox*")) == []


def test_a_killed_run_leaves_nothing_on_the_nodes(batch, gate, environment, address):
    def folders():
        return list(Path(environment["TMPDIR"]).glob("stepbox*"))

    batch.write([{"code": gate.code}])
    process = batch.start("--ray", address, *gate.flags)
    batch.wait_until(lambda: gate.arrivals() or process.poll() is not None)
    assert folders()
    process.kill()
    batch.wait_until(lambda: not actors(environment["HOME"]) and not folders())


def test_the_pool_keeps_its_promises(environment, address):
    command = [sys.executable, HERE / "ray_driver.py", address]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr


def family(pid):
    return [pid, *(each for child in children_of(pid) for each in family(child))]


def test_every_judged_row_has_one_result_though_a_node_is_killed(batch, gate, environment, address):
    def row(n):
        cases = [{"stdin": f"{n}", "stdout": f"{n // 2 * 4}"}, {"test": "assert double(2) == 4"}]
        script = f"if __name__ == '__main__':\n    exec({gate.code * (10 <= n < 13)!r})\n"
        code = f"double = lambda n: 2 * n\n{script}    print(double(int(input())))"
        return {"id": n, "code": code, "cases": cases}

    batch.write(map(row, range(30)))
    command = [sys.executable, HERE / "ray_head.py", environment["HOME"], address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as node:
        assert node.stdout.readline().strip() == address
        process = batch.start("--ray", address, "--jobs", 3, *gate.flags)
        batch.wait_until(lambda: gate.arrivals() == 3 or process.poll() is not None)
        victims = family(node.pid)
        assert len(set(victims) & set(actors(environment["HOME"]))) == 1
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    gate.open()
    assert "15 ok, 15 failed" in batch.finish(process)
    found = [(row["id"], row["score"]) for row in batch.results()]
    assert found == [(n, 0.5 if n % 2 else 1) for n in range(30)]


def test_an_address_where_nothing_listens_is_refused_at_once(batch):
    batch.write([{"code": "1"}])
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        message = batch.run("--ray", f"127.0.0.1:{unused.getsockname()[1]}", code=4)
    assert "cannot connect to Ray" in message
