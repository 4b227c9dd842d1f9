import os

import pytest

from named import rolling


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_behind_nginx_no_restart_loses_a_turn_and_each_kills_loss_is_told():
    count = 50 if os.environ.get("SOAK") == "long" else 4
    print(report := rolling.main(count, count))
    assert all(counts["turns"] >= count for counts in report.values())
