"""A child that fails gets the step a warning, if the sandbox had refused it something."""

from __future__ import annotations

import os

from stepbox._guest.hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install() -> None:
    """Runs in the template, if the policy has processes."""
    when_imported("subprocess", lambda module: _explain_failures(module.Popen))


def _explain_failures(popen: Any) -> None:
    import functools

    plain_wait = popen.wait

    @functools.wraps(plain_wait)
    def wait(self: Any, timeout: float | None = None) -> Any:
        status = plain_wait(self, timeout)
        if os.path.exists(os.environ.get("STEPBOX_REFUSALS", "")):
            from stepbox._guest.advice import children

            children.warn_if_failed(status)
        return status

    popen.wait = wait
