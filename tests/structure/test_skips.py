"""What becomes of each kind of skip, in CI and elsewhere."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
UNABLE = {
    "call": "def test(): pytest.skip('no data')",
    "mark": "@pytest.mark.skipif(True, reason='no compiler')\ndef test(): pass",
    "module": "pytest.importorskip('no_such_module')",
}
STATED = {
    "call": "def test(): skips.not_applicable('not here')",
    "mark": "@skips.since_python(4, why='not yet')\ndef test(): pass",
    "module": "skips.not_applicable('not here')",
}


@pytest.fixture
def summary(tmp_path):
    def run(source, ci):
        (tmp_path / "test_it.py").write_text(f"import pytest, skips\n{source}")
        env = os.environ | {"CI": ci, "PYTHONPATH": str(TESTS)}
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        command = [sys.executable, "-m", "pytest", "-q", "-p", "skips"]
        ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return ran.stdout.splitlines()[-1].partition(" in ")[0]

    return run


@pytest.mark.parametrize("kind", UNABLE)
def test_only_a_stated_skip_passes_in_ci(summary, kind):
    assert summary(UNABLE[kind], ci="") == "1 skipped"
    assert summary(UNABLE[kind], ci="true") == ("1 failed" if kind == "call" else "1 error")
    assert summary(STATED[kind], ci="true") == "1 skipped"
