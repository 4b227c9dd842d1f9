"""The short form, or with SOAK=long the long one."""

import os

import pytest

from soak.scenarios import SCENARIOS, can_mount, start

IS_LONG = os.environ.get("SOAK") == "long"


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("name", SCENARIOS)
def test_no_hang_wrong_result_silent_loss_or_leak(name):
    if name == "full-disk" and not can_mount():
        pytest.skip("needs user namespaces, to mount a small file system")
    _, short, long = SCENARIOS[name]
    host = start(name, long if IS_LONG else short, timeout=1800 if IS_LONG else 240)
    assert host.returncode == 0, host.stderr
    print(f"\n{name}: {host.stdout}", end="")
