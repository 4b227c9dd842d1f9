"""Guesses at the internals of smolagents."""

import itertools
import sys
import traceback
from typing import Any

from smolagents import CodeAgent, local_python_executor

# The generator in which an agent calls its executor. If it is another, a step is run even though
# the agent was interrupted while the model wrote it.
STEP_METHOD = "_step_stream"
# Room for the wrappers of tracing libraries between an agent and its executor.
_MOST_FRAMES = 11


def agent_in_frames(executor: object) -> Any:
    """The caller of an executor that `protect` did not make. If missed, its settings go unused."""
    for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe()), _MOST_FRAMES):
        if frame.f_globals.get("__name__") == "smolagents.agents":
            agent = frame.f_locals.get("self")
            if isinstance(agent, CodeAgent) and agent.python_executor is executor:
                return agent
    return None


def is_unconfined_interpreter(tool: object) -> bool:
    """Whether `tool` runs code with an evaluator that smolagents' local executor defines.

    The tool's class does not tell, since a saved PythonInterpreterTool comes back as a new class.
    Nor does the evaluator's identity, since a program may have put ours in its place in the module.
    """
    evaluator = getattr(tool, "python_evaluator", None)
    return bool(getattr(evaluator, "__module__", None) == local_python_executor.__name__)
