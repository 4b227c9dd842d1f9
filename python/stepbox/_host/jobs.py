"""How many threads the native libraries get in a session that is opened now."""

from contextvars import ContextVar

# The threads of a fan-out set this. Each session's native thread pools get its share of the cores.
jobs_at_once: ContextVar[int] = ContextVar("jobs_at_once", default=1)
is_single_threaded: ContextVar[bool] = ContextVar("is_single_threaded", default=False)

_MORE_THAN_ANY_CORES = 4096


def jobs_setting() -> int:
    """An engine divides its cores by `SessionSettings.jobs`, and gives at least one thread."""
    return _MORE_THAN_ANY_CORES if is_single_threaded.get() else jobs_at_once.get()
