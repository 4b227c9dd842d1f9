"""A platform that cannot work is refused with a sentence that names the cause."""

import subprocess
import sys
from pathlib import Path

import pytest

from processes import run_host
from security.harness import require_landlock

SUPPORTED_PYTHON = Path(__file__).parents[2] / "cmake/supported_python.py"
INTERPRETERS = {
    "CPython 3.99": "sys.version_info = (3, 99, 0)",
    "free-threaded CPython": "sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1",
    "PyPy": "platform.python_implementation = lambda: 'PyPy'",
}


def build_check(pretence):
    code = f"import platform, runpy, sys, sysconfig\n{pretence}\nrunpy.run_path(sys.argv[1])"
    command = [sys.executable, "-c", code, SUPPORTED_PYTHON]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_the_build_accepts_this_interpreter():
    assert build_check("").returncode == 0


@pytest.mark.parametrize("name", INTERPRETERS)
def test_the_build_refuses_an_interpreter_that_it_does_not_know(name):
    check = build_check(INTERPRETERS[name])
    assert check.returncode == 1
    [sentence] = check.stderr.splitlines()
    assert f"this is {name}" in sentence


def test_a_default_grant_that_has_no_effect_is_named_when_the_code_meets_it(session, tmp_path):
    require_landlock()
    # The worker is made to believe in a grant that Landlock does not honour.
    session.run(f"from stepbox._guest import startup\nstartup.default_grants += ['{tmp_path}']")
    assert "/mnt/c" in str(session.run(f"import os\nos.listdir('{tmp_path}')").error)
    assert "/mnt/c" not in str(session.run(f"os.listdir('{tmp_path.parent}')").error)


# The kernel counts the descriptors that all of a user's processes have in transit against the
# sender's limit, so other tests' sessions would use up the lowest one.
@pytest.mark.alone
@pytest.mark.parametrize("confinement", ["required", "off"])
def test_a_low_limit_on_open_files_is_raised_or_named(confinement):
    lines = run_host(f"""
        import resource
        policy = stepbox.Policy(confinement={confinement!r})
        for soft, hard in [(40, 500), (72, 72), (71, 71), (32, 32), (16, 16), (8, 8)]:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
            try:
                with stepbox.Pool(policy=policy) as pool:
                    print(pool.session().run("6 * 7").value)
            except stepbox.SandboxError as error:
                print("ulimit -n" in str(error) or error)
    """)
    assert lines == ["42", "42", *["True"] * 4]
