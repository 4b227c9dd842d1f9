"""Runs the test functions and classes that a test has defined."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import CoroutineType, ModuleType
from typing import Any


class Outcomes:
    """With `each_test` the tests go on after a failure, and are listed."""

    def __init__(self, each_test: bool, is_over: Callable[[], bool]) -> None:
        self._each_test, self._is_over = each_test, is_over
        self._passed: dict[str, bool] = {}
        self._failure: BaseException | None = None

    def expect(self, name: str) -> None:
        """A test that never gets to run has not passed."""
        self._passed[name] = False

    def add_pass(self, name: str) -> None:
        self._passed[name] = not self._is_over()

    def add_skip(self, name: str) -> None:
        self._passed.pop(name, None)

    def add_failure(self, error: BaseException) -> None:
        if self._failure is None:
            self._failure = error

    def should_stop(self) -> bool:
        return self._is_over() or (self._failure is not None and not self._each_test)

    def conclude(self) -> bool:
        """Whether any test passed. Raises the first failure."""
        if self._failure is not None:
            raise self._failure
        return any(self._passed.values())

    def listed(self) -> list[tuple[str, bool]]:
        return list(self._passed.items()) if self._each_test else []


def run_functions(functions: dict[str, Callable[[], object]], outcomes: Outcomes) -> None:
    for name in functions:
        outcomes.expect(name)
    for name, function in functions.items():
        if outcomes.should_stop():
            return
        try:
            if isinstance(outcome := function(), CoroutineType):
                import asyncio

                asyncio.run(outcome)
        except BaseException as error:
            outcomes.add_failure(error)
        else:
            outcomes.add_pass(name)


def run_unittest(classes: list[Any], outcomes: Outcomes) -> None:
    if not classes:
        return
    import unittest

    def name_of(test: Any) -> str:
        return str(test.id()).removeprefix("__main__.")

    class Recorder(unittest.TestResult):
        def addSuccess(self, test: object) -> None:
            outcomes.add_pass(name_of(test))

        def addError(self, test: object, err: Any) -> None:
            outcomes.add_failure(err[1])
            self.shouldStop = outcomes.should_stop()

        addFailure = addError

        def addSubTest(self, test: object, subtest: object, info: Any) -> None:
            if info is not None:
                self.addError(test, info)

        def addSkip(self, test: object, reason: object) -> None:
            outcomes.add_skip(name_of(test))

        addExpectedFailure = addSkip  # type: ignore[assignment]

        def addUnexpectedSuccess(self, test: object) -> None:
            outcomes.add_failure(AssertionError(f"{test} was expected to fail"))

    suites = list(map(unittest.TestLoader().loadTestsFromTestCase, classes))
    for suite in suites:
        for test in suite:
            outcomes.expect(name_of(test))
    if not outcomes.should_stop():
        unittest.TestSuite(suites).run(Recorder())


def run_pytest(own: dict[str, Any], path: str, outcomes: Outcomes, *, captures: bool) -> None:
    """pytest reads no file here, since the solution can read and write the folder."""
    from pathlib import Path

    import pytest

    module = ModuleType(Path(path).stem)
    sys.modules[module.__name__] = module
    vars(module).update(own, __file__=path)

    class LoadedModule(pytest.Module):
        def _getobj(self) -> ModuleType:
            return module

    def name_of(node: Any) -> str:
        return str(node.nodeid).partition("::")[2].replace("::", ".")

    class Recorder:
        @pytest.hookimpl(tryfirst=True)
        def pytest_collection(self, session: Any) -> bool:
            collector = LoadedModule.from_parent(session, path=Path(path), nodeid=module.__name__)
            session.items = list(session.genitems(collector))
            session.testscollected = len(session.items)
            session.config.hook.pytest_collection_modifyitems(
                session=session, config=session.config, items=session.items
            )
            for item in session.items:
                outcomes.expect(name_of(item))
            return True

        def pytest_exception_interact(self, node: Any, call: Any) -> None:
            outcomes.add_failure(call.excinfo.value)
            self.failed.add(name_of(node))
            outcomes.expect(name_of(node))
            self.session.shouldfail = outcomes.should_stop()

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.skipped:
                outcomes.add_skip(name_of(report))
            elif report.when == "call" and report.passed and name_of(report) not in self.failed:
                outcomes.add_pass(name_of(report))

        def pytest_sessionstart(self, session: Any) -> None:
            self.session, self.failed = session, set[str]()

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["--tb=no", f"--capture={'sys' if captures else 'no'}", "--assert=plain"]
    options += ["--noconftest", "-c", os.devnull, f"--rootdir={os.path.dirname(path)}"]
    options += ["-pno:cacheprovider", "-pno:faulthandler"]
    status = vars(pytest)["_real_main_"](options, plugins=[Recorder()])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        outcomes.add_failure(AssertionError(f"pytest ended with {status!r}"))
