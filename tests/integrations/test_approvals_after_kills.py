"""The host is killed at each point of pausing, storing, approving and resuming."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from skips import since_python

HOST = Path(__file__).with_name("killed_host.py")
FRAMEWORK = since_python(3, 11, why="these frameworks need Python 3.11")
KINDS = "pydantic", "openai", "tool", "subgraph", "task", "batched"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", *(pytest.param(k, marks=FRAMEWORK) for k in KINDS)])
def test_no_call_acts_twice_on_one_approval_or_without_one(kind, tmp_path):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(HOST.parents[1])]))
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run([sys.executable, HOST, kind, tmp_path], env=environment, check=True)
    endings = Counter()
    for log in tmp_path.glob("*/log"):
        entries = [json.loads(line) for line in log.read_text().splitlines()]
        unused = Counter()
        for event, detail in entries[:-1]:
            unused[detail] += {"approved": 1, "paid": -1}[event]
            assert unused[detail] >= 0, (log, entries)
        (event, told), paid = entries[-1], [what for what, _ in entries].count("paid")
        assert event == "told"
        # The model learns of any doubt. Otherwise the code has had just its two payments.
        has_doubt = "may have been made" in told or "made twice" in told
        told = told.partition("\nWarning: The session has ")[0]  # Of what the kill has cost it.
        assert has_doubt or (told, paid) == ("['paid', 'paid']", 2), (log, entries)
        endings[has_doubt] += 1
    print(kind, dict(endings))
    assert endings[True] >= 4 and endings[False] >= 8
