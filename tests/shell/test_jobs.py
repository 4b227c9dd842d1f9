"""Background jobs run between steps, within the limits, and outlive other steps' stops."""

import signal
import statistics
import time

import pytest

from processes import eventually, is_alive, state_of
from stepbox import Limits

BRIEF = Limits(timeout=0.2)
# Each waits for the file `go`, and so acts between steps.
WAIT = "until [ -e go ]; do sleep 0.02; done"
STOPS = {
    "a hung command": lambda session: session.exec("sleep 60", limits=BRIEF),
    "a hung step": lambda session: session.run("import time; time.sleep(60)", limits=BRIEF),
    "a crash": lambda session: session.run("import os; os._exit(1)"),
    "memory": lambda session: session.run("b'x' * 10**8", limits=Limits(memory="64MB")),
}


def start(session, command):
    return int(session.exec(f"({command}) & echo $!").stdout.split()[-1])


def test_a_command_returns_while_its_job_holds_its_pipes(session, sh):
    job = start(session, f"{WAIT}; seq 100000; echo late >&2; touch done; sleep 60")
    session.write_file("go", "")
    # It is neither blocked nor killed by printing, and no later result has what it printed.
    assert eventually((session.workspace / "done").exists)
    result = session.exec("echo own")
    assert (result.stdout, result.stderr, is_alive(job)) == ("own\n", "", True)
    assert session.run("1").stdout == ""
    sh(f"kill {job}")
    assert eventually(lambda: not is_alive(job))


@pytest.mark.parametrize("stop", STOPS.values(), ids=STOPS)
def test_a_stop_spares_the_jobs_of_earlier_steps(session, sh, stop):
    forking = start(session, "while sleep 0.01; do :; done")
    detached = int(sh("setsid sleep 60 & echo $!"))
    own = session.run("import subprocess; subprocess.Popen(['sleep', '60']).pid").value
    for _ in range(2):
        assert stop(session).state == "rolled_back"
    session.write_file("go", "")
    assert sh(f"kill -0 {forking} {detached} {own}; ls") == "go"
    assert [is_alive(pid) and state_of(pid) != "T" for pid in (forking, detached, own)] == [
        True
    ] * 3


@pytest.mark.parametrize("rollback", [True, False])
def test_a_stop_ends_all_that_its_step_started(make_session, rollback):
    session = make_session(rollback=rollback)
    earlier = start(session, "sleep 60")
    command = "(setsid sleep 60 & echo $!); (sleep 60 & echo $!); echo $$; sleep 60"
    code = f"import subprocess; subprocess.run({command!r}, shell=True)"
    limits = Limits(timeout=1)
    for result in (session.exec(command, limits=limits), session.run(code, limits=limits)):
        assert [is_alive(int(pid)) for pid in result.stdout.split()] == [False] * 3
        assert "Jobs from earlier steps go on" in result.warnings[0]
    assert is_alive(earlier)


def test_the_handle_of_a_job_stays_true_after_a_rollback(session):
    session.run("import os, subprocess; job = subprocess.Popen(['sleep', '60'])")
    session.run("os._exit(1)")
    assert session.run("job.poll()").value is None
    assert session.run("job.wait(0.01)").error.type == "TimeoutExpired"
    with session.fork() as fork:
        assert fork.run("job.poll()").value == -signal.SIGKILL
    assert session.run("job.terminate(); job.wait(60)").value == -signal.SIGKILL


@pytest.mark.parametrize("end", ["close", "reset"])
def test_jobs_die_with_the_session(session, end):
    job = start(session, "sleep 60")
    assert session.exec("sleep 60", limits=BRIEF).state == "rolled_back"
    getattr(session, end)()
    assert not is_alive(job)


def test_jobs_go_on_after_a_checkpoint_or_a_save_and_end_at_a_restore(session, tmp_path):
    job = start(session, "sleep 60")
    checkpoint = session.checkpoint()
    assert eventually(lambda: state_of(job) == "S")
    session.save(tmp_path / "saved")
    assert eventually(lambda: state_of(job) == "S")
    assert "sleep" in " ".join(session.restore(checkpoint))
    assert not is_alive(job)


@pytest.mark.parametrize(
    ("limit", "greed"),
    [
        (
            {"memory": "100MB"},
            "exec python -c 'import time; a = b\"x\" * 2 * 10**8; time.sleep(60)'",
        ),
        ({"disk": "2MB"}, "head -c 4000000 /dev/zero > big; sleep 60"),
        ({"disk": "2MB"}, "head -c 4000000 /dev/zero > $TMPDIR/big; sleep 60"),
    ],
    ids=["memory", "disk", "temporary folder"],
)
def test_jobs_past_a_limit_are_ended_between_steps(make_session, limit, greed):
    session = make_session(limit)
    session.run("kept = 42")
    job = start(session, f"{WAIT}; {greed}")
    session.write_file("go", "")
    assert eventually(lambda: not is_alive(job))
    result = session.run("kept")
    assert (result.value, len(result.warnings)) == (42, 1)
    assert f"Limits.{next(iter(limit))}" in result.warnings[0]


def test_a_job_that_fills_the_disk_in_a_step_is_not_spared_for_long(make_session):
    session = make_session({"disk": "2MB"})
    fill = "for n in $(seq 200); do head -c 200000 /dev/zero > $n; sleep 0.01; done"
    job = start(
        session,
        f"{WAIT}; {fill}; sleep 60",
    )
    assert session.exec("touch go; sleep 60").error.kind == "disk"
    assert eventually(lambda: not is_alive(job))


def test_jobs_past_the_cpu_limit_wait_for_the_next_step(make_session):
    session = make_session({"cpu_time": 0.2})
    job = start(session, f"{WAIT}; while [ -e go ]; do :; done; sleep 60")
    session.write_file("go", "")
    assert eventually(lambda: state_of(job) == "T")
    result = session.exec("rm go")
    assert result.ok and "Limits.cpu_time" in result.warnings[0]
    assert eventually(lambda: state_of(job) == "S")


def test_jobs_count_against_the_number_of_processes(make_session):
    session = make_session({"processes": 2})
    for _ in range(2):
        session.exec(["setsid", "-f", "sleep", "60"])
    result = session.exec(["setsid", "-f", "sleep", "60"])
    assert not result.ok and "Limits(processes=" in str(result)


def test_the_worker_itself_rests_between_steps(session):
    worker = session.run("import os; os.getpid()").value
    job = start(session, "sleep 60")
    assert eventually(lambda: state_of(worker) == "T")
    time.sleep(0.05)
    assert state_of(job) == "S"


@pytest.mark.parametrize("way", ["signal", "orphaned group"])
def test_a_job_cannot_leave_the_worker_thawed(session, way):
    rounds = 10
    job = f"""
import os, signal, time
worker = os.getppid()
os.setpgid(0, 0)
for turn in range({rounds}):
    while not os.path.exists(f'go{{turn}}'):
        time.sleep(0.01)
    if {way == "signal"}:
        os.kill(worker, signal.SIGCONT)
    elif os.fork() == 0:
        # As its last link to the session ends, the kernel sends the group SIGHUP and SIGCONT.
        os.setpgid(0, worker)
        os._exit(0)
    else:
        os.wait()
    open(f'done{{turn}}', 'w').close()
time.sleep(60)
"""
    session.write_file("job.py", job)
    code = """
import os, signal, subprocess
signal.signal(signal.SIGHUP, signal.SIG_IGN)
job = subprocess.Popen(['python', 'job.py'])
os.getpid()
"""
    worker = session.run(code).value
    assert eventually(lambda: state_of(worker) == "T")
    thawed_for = []
    for turn in range(rounds):
        (session.workspace / f"go{turn}").touch()
        assert eventually((session.workspace / f"done{turn}").exists)
        began = time.monotonic()
        assert eventually(lambda: state_of(worker) == "T")
        thawed_for.append(time.monotonic() - began)
    # The watch on an idle worker would take a second each time.
    assert statistics.median(thawed_for) < 0.5
    assert session.run("job.poll()").value is None
