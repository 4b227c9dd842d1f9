"""The suite holds as root and as an ordinary user, whichever of them starts it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import stepbox
from security.staging import stage

pytestmark = pytest.mark.slow

NOBODY = 65534
# These need what is not staged, or would start this again.
LEFT_OUT = ("test_libraries.py", "test_syscall_numbers.py", "test_users.py")
FILES = sorted({path.name for path in Path(__file__).parent.glob("test_*.py")}.difference(LEFT_OUT))


def as_ordinary_user(home):
    os.chown(home, NOBODY, NOBODY)
    return [], {"user": NOBODY, "group": NOBODY, "extra_groups": []}


def as_root():
    """Root of a user namespace, which has every capability over this user's files."""
    prefix = [shutil.which("unshare") or "unshare", "--user", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode != 0:
        pytest.skip("an ordinary user cannot become root here. Start the tests as root")
    return prefix, {}


@pytest.fixture(scope="session")
def other_users_python():
    """Runs a staged interpreter as the other kind of user, in a folder with a copy of the suite."""
    with tempfile.TemporaryDirectory(prefix="stepbox-staged-", dir="/tmp") as folder:
        python, env = stage(Path(folder))
        home = Path(folder, "home")
        home.mkdir()
        is_root = os.geteuid() == 0
        prefix, identity = as_ordinary_user(home) if is_root else as_root()
        env |= {"HOME": str(home), "TMPDIR": str(home), "CI": "1"}

        def run(*arguments):
            options = {"cwd": folder, "env": env, "capture_output": True, "text": True}
            return subprocess.run([*prefix, python, *arguments], timeout=280, **options, **identity)

        user = run("-c", "import os; print(os.geteuid())").stdout
        assert user == f"{NOBODY if is_root else 0}\n"
        yield run


@pytest.mark.parametrize("name", FILES)
def test_the_suite_holds_for_the_other_kind_of_user(other_users_python, name):
    flags = ["-q", "--tb=short", "-p", "pytest_timeout", "-p", "no:cacheprovider"]
    suite = other_users_python("-m", "pytest", *flags, f"tests/security/{name}")
    assert suite.returncode == 0, suite.stdout[-8000:] + suite.stderr
    assert re.search(r"^\d+ passed", suite.stdout, re.MULTILINE)


if os.geteuid() == 0:  # Only root can make another user's files, or be tempted to override them.

    def test_root_may_not_override_another_users_permissions(make_session, outside):
        outside.chmod(0o600)
        os.chown(outside, NOBODY, NOBODY)
        code = f"open({str(outside)!r}).read()"
        assert make_session(policy=stepbox.Policy(confinement="off")).run(code).ok
        error = make_session(policy=stepbox.Policy(read=[outside])).run(code).error
        assert "not even root" in str(error)

    def test_packages_that_root_reaches_only_by_override_are_an_error_at_once(tmp_path):
        home = tmp_path / "home"
        (home / "site-packages").mkdir(parents=True)
        home.chmod(0o700)
        os.chown(home, NOBODY, NOBODY)
        policy = stepbox.Policy(env={"PYTHONPATH": str(home / "site-packages")})
        with pytest.raises(stepbox.SandboxError, match="Run as that owner"):
            stepbox.Pool(policy=policy, python=sys.executable)
