"""What comes before a solution: the size of its stack, and its case's `setup`."""

from __future__ import annotations

import resource
import sys

from stepbox._guest.step import sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PATH = "/setup.py"
_STACK_WITH_NO_LIMIT = 2 << 30


def enlarge_stack(memory_limit: int | None) -> None:
    """The main thread's stack takes memory only as it grows, and that counts as any other does."""
    present, most = resource.getrlimit(resource.RLIMIT_STACK)
    wanted = memory_limit or _STACK_WITH_NO_LIMIT
    if most != resource.RLIM_INFINITY:
        wanted = min(wanted, most)
    if present != resource.RLIM_INFINITY and wanted > present:
        resource.setrlimit(resource.RLIMIT_STACK, (wanted, most))


def for_script(source: str, memory_limit: int | None) -> str:
    """A script starts with the names that are in `__main__`."""
    enlarge_stack(memory_limit)
    return run(source, vars(sys.modules["__main__"]))


def run(source: str, namespace: dict[str, Any], parse: Callable[..., Any] | None = None) -> str:
    """Says why it failed, if it did. It is the caller's code, so the guards do not bind it."""
    if not source:
        return ""
    sources.add(_PATH, source)
    try:
        code = compile(parse(source, _PATH) if parse else source, _PATH, "exec", dont_inherit=True)
        exec(code, namespace)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"
    return ""
