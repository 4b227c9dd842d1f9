"""Under real gVisor, which has no Landlock, no seccomp listener and no pidfd."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cases import RUNAWAY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def report():
    here = Path(__file__).parent
    runsc = ["runsc", "--network=none", *["--rootless"] * bool(os.geteuid()), "do"]
    python = ["/usr/bin/env", f"PYTHONPATH={here.parent}", sys.executable]
    return json.loads(subprocess.check_output([*runsc, *python, here / "under_gvisor.py"]))


def test_the_main_example_runs_and_is_told_what_is_missing(report):
    assert report["missing"] == ["files", "gate"]
    for words in ("Rollback is unavailable", "BOLT ['ACME', 'CRUX']", "was reset", "Step 6"):
        assert words in report["example"]


@pytest.mark.parametrize("case", RUNAWAY, ids=lambda case: case["id"])
def test_a_runaway_step_is_stopped_and_the_next_works(report, case):
    outcome = report["cases"][case["id"]]
    assert outcome["kind"] in case["kinds"] and outcome["overrun"] < 5
    assert outcome["next"] == [42, outcome["state"] != "reset"]


def test_an_interrupt_keeps_the_variables(report):
    assert report["cases"]["while-true"]["state"] == "kept"


def test_the_host_is_unharmed(report):
    assert report["is_tidy"] and report["host_memory"] < 200 << 20
