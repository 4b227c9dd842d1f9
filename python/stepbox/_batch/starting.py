"""A pool that starts while the command still loads its other parts and reads its input."""

import os
import threading

from stepbox import Policy, Pool

_MOST_SPARES = 16


class StartingPool:
    def __init__(self, policy: Policy, preload: list[str], jobs: int | None) -> None:
        self.jobs = jobs or len(os.sched_getaffinity(0))
        self._outcome: Pool | Exception
        self._thread = threading.Thread(target=self._start, args=(policy, preload), daemon=True)
        self._thread.start()

    def _start(self, policy: Policy, preload: list[str]) -> None:
        # Each job gets two spares, since a short row ends before the next worker is made.
        spare = min(2 * self.jobs, _MOST_SPARES)
        try:
            self._outcome = Pool(policy=policy, preload=preload, spare=spare)
        except Exception as fault:
            self._outcome = fault

    def wait(self) -> Pool:
        """If nobody calls this, the pool ends with the process."""
        self._thread.join()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome
