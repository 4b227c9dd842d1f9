import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_example_agent_gets_from_a_failing_test_to_a_commit():
    example = Path(__file__).parents[2] / "examples" / "coding_agent.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=280)
    answers = [turn.partition("\n")[2].strip() for turn in f"\n{output}".split("\n$ ")[1:]]
    install, failing, passing, _, fetched, hung, again, commit = answers
    assert "exited" not in install and "Warning" not in install
    assert "FAILED (failures=1)" in failing and passing.endswith("OK")
    assert (fetched, again) == ("HELLO, ADA!", "HELLO, AGAIN!")
    assert "Limits.timeout" in hung
    assert commit == "Spell hello\nGreet by name"
