"""Fixtures for all suites."""

import contextlib
import signal
import sys

import pytest

import stepbox

# A shell starts a background job with SIGINT ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# These have an environment of their own, in which `make test-sandboxes` names the folder.
collect_ignore = ["sandboxes"]

if sys.version_info < (3, 11):  # Which these packages do not support.
    collect_ignore_glob = [
        f"*/test_{name}.py" for name in ("langchain", "mcp", "pydantic_ai", "ray")
    ]
    collect_ignore_glob.append("*/code_mode/*")


@pytest.fixture
def make_session():
    """Makes sessions with the options of `Session`, and closes them after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(stepbox.Session(**options))


@pytest.fixture
def session(make_session):
    return make_session()
