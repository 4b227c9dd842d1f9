"""tests/rollback/model: quickly, or with SOAK=long at full size."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
IS_LONG = os.environ.get("SOAK") == "long"
SCENARIOS = ["stop", "step_then_stop", "restore", "checkpoint_then_restore"]
AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]


def run_model(*arguments, before=(), **environment):
    command = [*before, sys.executable, "-m", "rollback.model", *map(str, arguments)]
    environment = os.environ | environment | {"PYTHONPATH": str(TESTS)}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.fixture(scope="module")
def injector(tmp_path_factory):
    library = tmp_path_factory.mktemp("injector") / "faults.so"
    source = TESTS / "rollback" / "model" / "faults.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return str(library)


def test_in_a_fresh_pid_namespace_the_session_is_its_model():
    """Thread ids are small numbers there, as in a container."""
    own_pids = ["unshare", "--pid", "--fork", "--mount-proc", *AS_ROOT]
    counts = run_model("--operations", 50, before=own_pids)
    assert min(counts[name] for name in ("stop", "restore", "get_variable", "fork")) > 0


def test_with_some_failing_calls_it_is_or_the_difference_is_named(injector):
    arguments = ["--seed", 1, "--sessions", 1, "--stride", 199, "--fail", *SCENARIOS]
    assert run_model(*arguments, LD_PRELOAD=injector)["fault: exact"] > 0


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("seed", range(1000, 1250, 25) if IS_LONG else [1000, 2000])
def test_many_operations(seed):
    sessions = 25 if IS_LONG else 3
    counts = run_model("--vary", "--seed", seed, "--sessions", sessions, "--operations", 400)
    print(counts)
    assert counts["save"] > 0


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("seed", [0, 1], ids=["open-files", "all-files"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_call_failing_in_turn(injector, scenario, seed):
    arguments = ["--seed", seed, "--sessions", 1, "--stride", 1 if IS_LONG else 37]
    print(counts := run_model(*arguments, "--fail", scenario, LD_PRELOAD=injector))
    assert counts["fault: exact"] > 0


MOUNTS = {
    "tmpfs": "mount -t tmpfs none merged",
    "overlayfs": "mount -t overlay o -o lowerdir=lower,upperdir=upper,workdir=work merged",
}


def in_mount(folder, kind):
    for name in ("lower", "upper", "work", "merged"):
        (folder / name).mkdir(exist_ok=True)
    script = f'cd "$0" && {MOUNTS[kind]} && TMPDIR=$PWD/merged exec "$@"'
    return ["unshare", "--mount", *AS_ROOT, "sh", "-c", script, str(folder)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", MOUNTS)
def test_on_other_file_systems(tmp_path, kind):
    assert run_model("--operations", 200, before=in_mount(tmp_path, kind))["restore"] > 0


READER = """
import stepbox
with stepbox.Session(workspace="merged", rollback="all") as session:
    session.run("import os\\nreader, moved = open('data'), open('other')")
    checkpoint = session.checkpoint()
    change = "for name in ('data', 'other'): open(name, 'w').write('undone')\\n"
    change += "os.rename('other', 'x')"
    look = "open('data').read(), reader.read(), moved.read()"
    print(session.run(change + "\\nos._exit(1)").warnings, *session.run(look).value)
    print(session.restore(checkpoint), *session.run(look).value)
"""


def test_on_overlayfs_a_reader_of_a_lower_file_does_not_keep_an_undone_write(tmp_path):
    command = in_mount(tmp_path, "overlayfs")
    for name in ("data", "other"):
        (tmp_path / "lower" / name).write_text("before")
    printed = subprocess.check_output([*command, sys.executable, "-c", READER], text=True)
    assert printed.splitlines() == ["[] before before before"] * 2


FULL_DISK = """
import stepbox, sys
rollback = sys.argv[1] == "open" or "all"
with stepbox.Session(workspace="merged/workspace", rollback=rollback) as session:
    session.run('''import os, sqlite3
db = sqlite3.connect('d')
db.executescript('create table t as select randomblob(4000000)')''')
    stopped = session.run('''db.executescript('delete from t; vacuum')
try: open('big', 'wb').write(bytes(20 << 20))
except OSError: os._exit(1)''')
    query = "select *, (select count(*) from t) from pragma_integrity_check"
    look = f"[*sqlite3.connect('d').execute({query!r})]"
    print(any("'d'" in warning for warning in stopped.warnings), session.run(look).value)
"""


@pytest.mark.parametrize(
    ("scope", "expected"), [("open", "True [('ok', 0)]"), ("all", "False [('ok', 1)]")]
)
def test_on_a_full_disk_a_database_goes_back_whole_or_not_at_all(tmp_path, scope, expected):
    command = in_mount(tmp_path, "tmpfs")
    command[-2] = command[-2].replace("tmpfs none", "tmpfs -o size=16m none").replace("TMPDIR", "X")
    printed = subprocess.check_output([*command, sys.executable, "-c", FULL_DISK, scope], text=True)
    assert printed.strip() == expected
