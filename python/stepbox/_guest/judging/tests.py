"""Runs test code, and then the unittest classes and pytest functions that it defined."""

from __future__ import annotations

import ast
import builtins
import os
import sys
from types import CodeType, FunctionType
from typing import Any

from stepbox._guest.hooks import when_imported
from stepbox._guest.judging import runners
from stepbox._guest.step import errors, sources

# A verdict, its message, and each test's name with whether it passed. "fault" blames the test.
Report = tuple[str, str, list[tuple[str, bool]]]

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


class Run:
    """One test's run in the solution's namespace. A subclass isolates it."""

    is_isolated = False

    def __init__(self, source: str, namespace: dict[str, Any], each_test: bool) -> None:
        self.source, self.namespace = source, namespace
        self._path = os.path.abspath(f"{_MODULE}.py")
        self._outcomes = runners.Outcomes(each_test, self.is_over)
        self._tree: ast.Module | None = None

    def parse(self) -> ast.Module | None:
        try:
            self._tree = self._tree or ast.parse(self.source, self._path)
        except (SyntaxError, ValueError):
            return None
        return self._tree

    def rewrite(self, tree: ast.Module) -> None:
        """Changes the tree before it is compiled."""

    def is_over(self) -> bool:
        """Whether no more tests can pass."""
        return False

    def is_foreign(self, value: object) -> bool:
        """Whether it is known to be the solution's."""
        return False

    def check_exit(self, ending: SystemExit) -> None:
        """The top level has ended with this, and no error code."""

    def check_replaced(self, name: str) -> None:
        """The test defined `name` as one of its tests, and it now holds the solution's object."""

    def failure(self, error: BaseException) -> tuple[str, str]:
        if isinstance(error, ModuleNotFoundError) and not self.is_foreign(error):
            package = str(error.name).partition(".")[0]
            if not self.is_isolated or package in _imported_packages(self._tree):
                return "fault", f"{type(error).__name__}: {error}"
        text = errors.describe(error, None)[1]
        if isinstance(error, MemoryError):
            return "memory_limit", text
        is_pytests = type(error).__name__ == "Failed" and not isinstance(error, Exception)
        is_wrong = isinstance(error, AssertionError) or is_pytests
        return "wrong_answer" if is_wrong else "runtime_error", text

    def report(self, pinned: dict[str, Any]) -> Report:
        namespace, tree = self.namespace, self.parse()
        if tree is None:
            return "fault", syntax_fault(self.source), []
        outline = _Outline(tree)
        self.rewrite(tree)
        try:
            code = compile(tree, self._path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return "fault", syntax_fault(self.source), []
        sources.add(self._path, self.source)
        namespace.update(pinned, __name__="__main__", __file__=self._path)
        before = dict(namespace)
        for runner in ("unittest", "pytest"):
            when_imported(runner, _replace_main)
        try:
            self._run_top_level(code, pinned)
            own = {name: each for name, each in namespace.items() if before.get(name) is not each}
            has_run = self._run_collected(own, outline)
        except BaseException as error:
            return *self.failure(error), self._outcomes.listed()
        verdict = ("accepted", "") if has_run else ("wrong_answer", "No test ran.")
        return *verdict, self._outcomes.listed()

    def _run_top_level(self, code: CodeType, pinned: dict[str, Any]) -> None:
        namespace = self.namespace
        try:
            exec(code, namespace, _Names(namespace, pinned) if pinned else namespace)
        except _MainCalled:
            pass
        except SystemExit as ending:
            if not self.is_isolated or self.is_foreign(ending):  # It may be the solution's.
                raise
            if ending.code:
                raise AssertionError(f"the test exited with {ending.code!r}") from None
            self.check_exit(ending)

    def _run_collected(self, own: dict[str, Any], outline: _Outline) -> bool:
        """Whether anything was tested. Raises the first failure."""
        may_check = outline.may_check(own)
        for name in outline.defined_tests - outline.used:
            if self.is_foreign(own.get(name)):
                self.check_replaced(name)
        own = {
            name: each
            for name, each in own.items()
            # A function that the top level uses has run already, and may take arguments of its own.
            if not self.is_foreign(each) and (name not in outline.used or name[:4] != "test")
        }
        classes = {name: each for name, each in own.items() if isinstance(each, type)}
        base = getattr(sys.modules.get("unittest"), "TestCase", ())
        suites = [each for each in classes.values() if issubclass(each, base) and _is_own(each)]
        functions = {
            name: each
            for name, each in own.items()
            if name[:4] == "test" and callable(each) and _is_own(each) and name not in classes
        }
        has_plain_class = any(
            name[:4] == "Test" and not issubclass(each, base) and _has_tests(each)
            for name, each in classes.items()
        )
        if not suites and not functions and not has_plain_class:
            return may_check
        needs_pytest = has_plain_class or any(name in own for name in _PYTEST_HOOKS)
        outcomes = self._outcomes
        if needs_pytest or "pytest" in sys.modules or not all(map(_is_plain, functions.values())):
            runners.run_pytest(own, self._path, outcomes, captures=not self.is_isolated)
        else:
            runners.run_functions(functions, outcomes)
            runners.run_unittest(suites, outcomes)
        return outcomes.conclude()


class _Outline:
    """What the statements at a test's top level do, apart from its definitions."""

    def __init__(self, tree: ast.Module) -> None:
        statements = [each for each in tree.body if not isinstance(each, _DEFINITIONS)]
        nodes = [node for statement in statements for node in ast.walk(statement)]
        self.used = {node.id for node in nodes if isinstance(node, ast.Name)}
        self._defined = {each.name for each in tree.body if isinstance(each, _DEFINITIONS)}
        self.defined_tests = {name for name in self._defined if name[:4] in ("test", "Test")}
        self._kinds = set(map(type, nodes))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom | ast.alias)]
        names = (getattr(node, field, None) for node in imports for field in ("module", "name"))
        self._imports_solution = "solution" in names

    def may_check(self, own: dict[str, Any]) -> bool:
        unknown = self.used - own.keys() - vars(builtins).keys()
        reaches_solution = bool(self.used & self._defined or unknown) or self._imports_solution
        has_check = not self._kinds.isdisjoint((ast.Assert, ast.Raise))
        return has_check or (reaches_solution and ast.Call in self._kinds)


def _imported_packages(tree: ast.Module | None) -> set[str]:
    nodes = list(ast.walk(tree)) if tree else []
    names = [each.name for node in nodes if type(node) is ast.Import for each in node.names]
    names += [node.module or "" for node in nodes if type(node) is ast.ImportFrom]
    return {name.partition(".")[0] for name in names}


def _replace_main(runner: Any) -> None:
    def main(*args: object, exit: bool = True, **kwargs: object) -> None:
        if exit:
            raise _MainCalled

    vars(runner).setdefault("_real_main_", runner.main)
    runner.main = main


def _is_own(value: object) -> bool:
    return getattr(value, "__module__", "") == "__main__"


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
