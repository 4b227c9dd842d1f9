"""stepbox as smolagents' executor: `protect(agent)`. See docs/guides/smolagents.md."""

try:
    import smolagents as _smolagents  # noqa: F401
except ModuleNotFoundError as _error:
    if _error.name != "smolagents":
        raise
    raise ModuleNotFoundError(
        'stepbox.integrations.smolagents needs smolagents. Install the extra "smolagents".',
        name="smolagents",
    ) from None

from stepbox.integrations.smolagents._evaluate import evaluate_python_code
from stepbox.integrations.smolagents._executor import StepboxExecutor, protect
from stepbox.integrations.smolagents._warnings import SandboxWarning

__all__ = ["SandboxWarning", "StepboxExecutor", "evaluate_python_code", "protect"]
