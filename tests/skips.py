"""A pytest plugin: in CI a test that cannot run fails.

The exception is a test that makes no sense for this interpreter or platform, and says so with one
of the functions here.
"""

import os
import sys

import pytest

_NOT_APPLICABLE = "not applicable: "


def not_applicable(why):
    """Skips the test, or the module that is being imported."""
    __tracebackhide__ = True
    pytest.skip(_NOT_APPLICABLE + why, allow_module_level=True)


def since_python(*version, why):
    return pytest.mark.skipif(sys.version_info < version, reason=_NOT_APPLICABLE + why)


def _refuse_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI"):
        path, line, reason = report.longrepr
        if not reason.removeprefix("Skipped: ").startswith(_NOT_APPLICABLE):
            report.outcome = "failed"
            report.longrepr = f"{path}:{line}: a test may not skip in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
