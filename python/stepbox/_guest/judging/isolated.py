"""Runs a test against a solution that is in another session."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from _sitebuiltins import Quitter
from importlib import import_module
from opcode import opmap
from os.path import exists, join
from types import ModuleType
from typing import Any

from stepbox._guest import startup
from stepbox._guest.judging import case_setup, tests
from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.link import CARRIED_ERRORS, Ended, through_host
from stepbox._guest.judging.crossing.side import Unsupported
from stepbox._guest.judging.surroundings import patches, process, streams
from stepbox._guest.judging.test_side import rewriting
from stepbox._guest.judging.test_side.evaluation import Evaluation
from stepbox._guest.judging.test_side.link import TestLink
from stepbox._guest.judging.test_side.planted_code import HelperModules, Loading, audit
from stepbox._guest.judging.test_side.solution_names import SolutionNames, dotted_names
from stepbox._worker import call_tool, memory_limit

# These topics cost time at every message, and only a test that has such words can notice them.
_WORDS_OF_TOPICS = {
    "randomness": ("random",),
    "warning_filters": ("warn", "Warn", "deprecated_call"),
    "logs": ("logging", "Logs", "caplog"),
    "figures": ("plt", "pyplot"),
}
_EXIT = Quitter.__call__.__code__
_RAISES = opmap["RAISE_VARARGS"]
_ENDED = "The solution ended before the test."
# Signs that the test counts on state that each process has for itself.
_UNSHARED = (
    r"\b(sys\.modules|globals\(\)|capfd|os\.dup2|patch\.dict(?=\((?![^,)]*environ))"
    r"|(?!random\.)\w+\.\w*seed\w*(?=\()|freeze_time|tzset|setlocale|getcontext|rcParams)"
)


def run_case() -> tuple[object, ...]:
    """The report of tests.Run, the CPU time that crossing has cost the solution, and the seal."""
    case = call_tool("judge.case", (), {})
    case_setup.enlarge_stack(memory_limit())
    files = HelperModules(case["modules"])
    files.names.add("__main__")
    sys.meta_path.insert(0, files)
    link = TestLink(through_host, case["seconds"], case["allowance"], files.names)
    evaluation = Evaluation(link, case["setup"], case["source"], *case["modules"].values())
    audit(Loading(link).checks | evaluation.checks)
    vars(builtins)[rewriting.FORMATTED] = evaluation.checked_format
    run = _IsolatedRun(link, case["source"], case["setup"], case["each_test"])
    report = run.report_for(case["names"], shares_surroundings=True)
    # The solution's own figure counts only as far as this side's like work bears it out.
    return *report, min(link.reported_time, 3 * link.meter.crossing_time() + 0.05), case["seal"]


def run() -> tuple[str, str]:
    """For a released client, which passes on each request as a call, and knows fewer verdicts."""
    source, names = call_tool("relay", (None,), {})
    with_host = lambda message: call_tool("relay", (("message", (message,)),), {})  # noqa: E731
    link = TestLink(with_host, None, float("inf"), {"__main__"})
    vars(builtins)[rewriting.FORMATTED] = lambda value: value
    run = _IsolatedRun(link, source, "", False)
    verdict, message, _ = run.report_for(names, shares_surroundings=False)
    return "runtime_error" if verdict == "unsupported" else verdict, message


class _IsolatedRun(tests.Run):
    is_isolated = True

    def __init__(self, link: TestLink, source: str, setup: str, each_test: bool) -> None:
        main = sys.modules["__main__"] = ModuleType("__main__")
        super().__init__(source, vars(main), each_test)
        self._link, self._setup = link, setup
        link.test_path = self._path
        self._from_setup: dict[str, object] = {}

    def report_for(self, names: list[str], *, shares_surroundings: bool) -> tests.Report:
        if (tree := self.parse()) is None:
            return self.report({})
        link, text = self._link, f"{self._setup}\n{self.source}"
        self._names = SolutionNames(link, dotted_names(tree))
        solution = sys.modules["solution"] = ModuleType("solution")
        # `import *` gives nothing, so that it hides nothing. The names are there all the same.
        vars(solution).update(__getattr__=self._names.attribute, __all__=[])
        patcher = patches.InTest(link, text)
        own_builtins = patcher.test_builtins = self._names.as_builtins()
        own_builtins.pop("final_answer", None)
        own_builtins |= {"setattr": patcher.change, "delattr": patcher.change}
        own_builtins[rewriting.ASSIGNED_TO] = patcher.watched
        own_builtins[rewriting.COMPARED_CLASS] = rewriting.compared_class
        if shares_surroundings:  # A released client gives the test a folder of its own.
            self._share_surroundings(text, patcher)
        self.namespace["__builtins__"] = own_builtins
        try:
            if fault := case_setup.run(self._setup, self.namespace, rewriting.parse_helper):
                # It has worked once, so the solution may have changed a file that it needs.
                link.refuse(f"the setup failed when it ran again, after the solution: {fault}")
            self._from_setup = dict(self.namespace)
            link.setup_classes = classes.classes_defined_in(self.namespace)
            self.namespace["__getattr__"] = self._names.attribute
            self._names.import_what_both_use()
            pinned = {name: self._names.get(name, is_explicit=True) for name in names}
        except (*CARRIED_ERRORS, Ended, Unsupported) as error:
            report: tests.Report = (*self.failure(error), [])
        else:
            report = self.report(pinned)
        if link.refusal:
            return "unsupported", _sentence(link.refusal), report[2]
        if link.has_ended and report[0] == "accepted":  # The test has caught that.
            return "runtime_error", _ENDED, report[2]
        return report

    def _share_surroundings(self, text: str, patcher: patches.InTest) -> None:
        link = self._link
        link.topics = {"process": process.InTest(link, text), "streams": streams.InTest(link, text)}
        for name, words in _WORDS_OF_TOPICS.items():
            if any(word in text for word in words):
                module = import_module(f"{process.__package__}.{name}")
                link.topics[name] = module.InTest(link, text)
        link.topics["patches"] = patcher

    def rewrite(self, tree: ast.Module) -> None:
        rewriting.add_hooks(tree)

    def is_over(self) -> bool:
        return bool(self._link.refusal) or self._link.has_ended

    def is_foreign(self, value: object) -> bool:
        is_error = issubclass(type(value), BaseException)
        return classes.is_stand_in(value) or (is_error and self._link.is_from_solution(value))

    def check_exit(self, ending: SystemExit) -> None:
        trace = last = ending.__traceback__
        while trace is not None:
            if trace.tb_frame.f_code is not _EXIT:
                last = trace
            trace = trace.tb_next
        assert last is not None
        code = last.tb_frame.f_code
        # In `raise Full()`, the class may be the solution's choice.
        is_unnamed = code.co_code[last.tb_lasti] == _RAISES and "SystemExit" not in code.co_names
        if is_unnamed or not self._link.is_test_frame(last.tb_frame):
            self._link.refuse("the test was ended by an exit that the solution may have caused")

    def check_replaced(self, name: str) -> None:
        self._link.refuse(f"the solution's decorator would decide whether {name} runs")

    def failure(self, error: BaseException) -> tuple[str, str]:
        link = self._link
        if self.is_over():
            cause = link.refusal or link.doubts.get(BaseException)
            return ("unsupported", _sentence(cause)) if cause else ("runtime_error", _ENDED)
        try:
            verdict, message = super().failure(error)
            if link.is_from_solution(error):
                trace = link.request("traceback", error)
                verdict, message = "runtime_error", f"{message}\nIn the solution:\n{trace}"
            cause = self._doubt(error, verdict)
        except (*CARRIED_ERRORS, Ended, Unsupported):
            return "runtime_error", f"It failed with {type(error).__name__}."
        if cause is None:
            return verdict, message
        return "unsupported", f"{_sentence(cause)} That may be why it failed:\n{message}"

    def _doubt(self, error: BaseException, verdict: str) -> str | None:
        link = self._link
        if type(error) is ModuleNotFoundError and not link.is_from_solution(error):
            stem = join(startup.workspace, str(error.name).partition(".")[0])
            if exists(stem) or exists(f"{stem}.py"):
                return f"the test imports {error.name} from a folder that the solution can write to"
            if verdict != "fault":  # The solution may have chosen the name.
                return f"the test needs the module {error.name!s:.80}, which is missing"
        if unshared := re.search(_UNSHARED, self.source):
            return f"the test uses {unshared[0]}, which does not reach the solution's process"
        if link.has_withheld_other_than(error):
            return "the solution caught an AssertionError of the test's, which crosses as a blank"
        rebinding = self._rebinding()  # Its messages bring the last doubts too.
        for kind, cause in link.doubts.items():
            if issubclass(type(error), kind):
                return cause
        return rebinding

    def _rebinding(self) -> str | None:
        from stepbox._guest.judging.crossing import bindings

        theirs: dict[str, Any] = dict(self._link.request("bindings"))
        names = {
            name
            for name, value in self.namespace.items()
            if name in theirs
            and not classes.is_dunder(name)
            and value is not self._from_setup.get(name, self)
            and value is not self._names.taken.get(name, self)
        }
        ours = bindings.describe(names, self.namespace, self.source)
        for name in sorted(names):
            if type(theirs[name]) is not str or ours[name] != theirs[name]:
                return (
                    f"the solution uses the name {name}, which the test defines otherwise. In one "
                    "namespace it would get the test's. Put what both need in the case's \"setup\""
                )
        return None


def _sentence(cause: str) -> str:
    return f"{cause[:1].upper()}{cause[1:]}."
