"""How many threads the native libraries get in a session that is opened now."""

from contextvars import ContextVar

# Set on the threads of a fan-out. Each session's native thread pools get that share of the cores.
jobs_at_once: ContextVar[int] = ContextVar("jobs_at_once", default=1)
is_single_threaded: ContextVar[bool] = ContextVar("is_single_threaded", default=False)

_MORE_THAN_ANY_CORES = 4096


def jobs_setting() -> int:
    """For `SessionSettings.jobs`. An engine divides its cores by it, and gives one at the least."""
    return _MORE_THAN_ANY_CORES if is_single_threaded.get() else jobs_at_once.get()
