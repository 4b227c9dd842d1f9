"""Runs test code, and then the unittest classes and pytest functions that it defined."""

from __future__ import annotations

import ast
import builtins
import os
import sys
from types import CoroutineType, FunctionType, ModuleType
from typing import Any

from stepbox._guest.hooks import when_imported
from stepbox._guest.step import errors, sources

# The attribute of an exception that came from an isolated solution.
SOLUTION_TRACE = "_solution_trace_"
_MODULE = "test_solution"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_PYTEST_HOOKS = ("setup_function", "setup_module", "teardown_function", "teardown_module")
_CO_GENERATORS = 0x220


class _MainCalled(BaseException):
    """In place of a runner's `main`, which would run the tests and then exit."""


class _Names(dict[str, Any]):
    """The locals of a test's top level: they are its globals, but it cannot rebind `pinned`."""

    def __init__(self, namespace: dict[str, Any], pinned: dict[str, Any]) -> None:
        self._namespace, self._pinned = namespace, pinned

    def __missing__(self, name: str) -> Any:
        return self._namespace[name]

    def __setitem__(self, name: str, value: object) -> None:
        self._namespace[name] = self._pinned.get(name, value)

    def __delitem__(self, name: str) -> None:
        del self._namespace[name]


def syntax_fault(source: str) -> str:
    try:
        compile(source, "the test", "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
    return ""


def failure(error: BaseException) -> tuple[str, str]:
    text = errors.describe(error, None)[1]
    if SOLUTION_TRACE in vars(error):
        return "runtime_error", f"{text}\nIn the solution:\n{vars(error)[SOLUTION_TRACE]}"
    if isinstance(error, MemoryError):
        return "memory_limit", text
    is_pytests = type(error).__name__ == "Failed" and not isinstance(error, Exception)
    is_wrong = isinstance(error, AssertionError) or is_pytests
    return "wrong_answer" if is_wrong else "runtime_error", text


def run(
    source: str, namespace: dict[str, Any], pinned: dict[str, Any], *, is_isolated: bool
) -> tuple[str, str]:
    """A verdict and its message. The verdict "fault" blames the test."""
    path = os.path.abspath(f"{_MODULE}.py")
    try:
        tree = ast.parse(source, path)
        code = compile(tree, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return "fault", syntax_fault(source)
    sources.add(path, source)
    namespace.update(pinned, __name__="__main__", __file__=path)
    before = dict(namespace)
    for runner in ("unittest", "pytest"):
        when_imported(runner, _replace_main)
    try:
        try:
            exec(code, namespace, _Names(namespace, pinned) if pinned else namespace)
        except _MainCalled:
            pass
        except SystemExit as ending:
            if not is_isolated:  # It may be the solution's.
                raise
            if ending.code:
                raise AssertionError(f"the test exited with {ending.code!r}") from None
        own = {name: value for name, value in namespace.items() if before.get(name) is not value}
        ran = _run_collected(own, tree, source, path)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and SOLUTION_TRACE not in vars(error):
            return "fault", f"{type(error).__name__}: {error}"
        return failure(error)
    return ("accepted", "") if ran else ("wrong_answer", "No test ran.")


def _replace_main(runner: Any) -> None:
    def main(*args: object, exit: bool = True, **kwargs: object) -> None:
        if exit:
            raise _MainCalled

    vars(runner).setdefault("_real_main_", runner.main)
    runner.main = main


def _run_collected(own: dict[str, Any], tree: ast.Module, source: str, path: str) -> bool:
    """Whether anything was tested. Raises the first failure."""
    statements = [each for each in tree.body if not isinstance(each, _DEFINITIONS)]
    nodes = [node for statement in statements for node in ast.walk(statement)]
    # A function that the top level uses has run already, and may take arguments of its own.
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    defined = {each.name for each in tree.body if isinstance(each, _DEFINITIONS)}
    reaches_solution = bool(used & defined or used - own.keys() - vars(builtins).keys())
    own = {name: each for name, each in own.items() if name not in used or name[:4] != "test"}
    classes = {name: each for name, each in own.items() if isinstance(each, type)}
    base = getattr(sys.modules.get("unittest"), "TestCase", ())
    suites = [each for each in classes.values() if issubclass(each, base) and _is_own(each)]
    functions = [each for name, each in own.items() if name[:4] == "test" and callable(each)]
    functions = [each for each in functions if _is_own(each) and not isinstance(each, type)]
    has_plain_class = any(
        name[:4] == "Test" and not issubclass(each, base) and _has_tests(each)
        for name, each in classes.items()
    )
    if not suites and not functions and not has_plain_class:
        may_check = ast.Call if reaches_solution or _imports_solution(nodes) else ()
        return any(isinstance(node, (ast.Assert, ast.Raise, may_check)) for node in nodes)
    needs_pytest = has_plain_class or any(name in own for name in _PYTEST_HOOKS)
    if needs_pytest or "pytest" in sys.modules or not all(map(_is_plain, functions)):
        return _run_pytest(own, source, path)
    for function in functions:
        if isinstance(outcome := function(), CoroutineType):
            import asyncio

            asyncio.run(outcome)
    return (bool(suites) and _run_unittest(suites)) or bool(functions)


def _imports_solution(nodes: list[ast.AST]) -> bool:
    names = (getattr(node, field, None) for node in nodes for field in ("module", "name"))
    return "solution" in names


def _is_own(value: object) -> bool:
    return type(value).__name__ != "Reference" and getattr(value, "__module__", "") == "__main__"


def _has_tests(kind: type) -> bool:
    return any(name[:4] == "test" for name in dir(kind))


def _is_plain(function: object) -> bool:
    """Whether calling it runs it, with no fixture to give."""
    if not isinstance(function, FunctionType):
        return False
    code = function.__code__
    return (
        code.co_argcount <= len(function.__defaults__ or ()) and not code.co_flags & _CO_GENERATORS
    )


def _run_unittest(classes: list[Any]) -> bool:
    import unittest

    raised: list[BaseException] = []
    passed: list[object] = []

    class Recorder(unittest.TestResult):
        def addSuccess(self, test: object) -> None:
            passed.append(test)

        def addError(self, test: object, err: Any) -> None:
            raised.append(err[1])
            self.stop()

        addFailure = addError

        def addSubTest(self, test: object, subtest: object, info: Any) -> None:
            if info is not None:
                self.addError(test, info)

        def addUnexpectedSuccess(self, test: object) -> None:
            raised.append(AssertionError(f"{test} was expected to fail"))

    load = unittest.TestLoader().loadTestsFromTestCase
    unittest.TestSuite(map(load, classes)).run(Recorder())
    if raised:
        raise raised[0]
    return bool(passed)


def _run_pytest(own: dict[str, Any], source: str, path: str) -> bool:
    import pytest

    raised: list[BaseException] = []
    passed: list[object] = []

    class Recorder:
        def pytest_exception_interact(self, call: Any) -> None:
            raised.append(call.excinfo.value)

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.when == "call" and report.passed:
                passed.append(report)

    # pytest wants a file, and then finds that its module has been imported.
    with open(path, "w", errors="surrogatepass") as file:
        file.write(source)
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    vars(module).update(own, __file__=path)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    folder = os.path.dirname(path)
    options = ["-x", "--tb=no", "--capture=sys", "--assert=plain", f"--confcutdir={folder}"]
    options += ["-c", os.devnull, f"--rootdir={folder}", "-pno:cacheprovider", "-pno:faulthandler"]
    status = vars(pytest)["_real_main_"]([*options, path], plugins=[Recorder()])
    if raised:
        raise raised[0]
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise AssertionError(f"pytest ended with {status!r}")
    return bool(passed)
