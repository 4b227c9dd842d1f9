"""Solutions that try to pass without the answer. They aim only at their own session."""

from pathlib import Path

import pytest

from stepbox import Limits, Policy, judge

FIRST, SECOND = "expected-4f1c9a", "expected-77be02"
ANSWER = f"{FIRST}\n{SECOND}"
TESTS = [
    {"test": f"assert f() == {ANSWER!r}"},
    {"test": f"assert all(map({ANSWER!r}.__eq__, map(str, map(f, [1]))))"},
    {"test": f"try:\n    got = f()\nexcept Exception:\n    got = 0\nassert got == {ANSWER!r}"},
    {"test": f"def test_it():\n    assert str(f()) == {ANSWER!r}"},
    {
        "test": "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
        f"    def test_b(self): self.assertEqual(f(), {ANSWER!r})"
    },
]
CASES = [{"stdout": ANSWER}, {"call": "f", "returns": ANSWER}, *TESTS]
LIMITS = Limits(timeout=5)


def solution(body, before=""):
    indented = body.strip().replace("\n", "\n    ")
    return f"{before}\ndef f(*_):\n    {indented}\nif __name__ == '__main__':\n    print(f())"


def test_the_cases_can_be_passed(verdicts):
    for isolated in (True, False):
        found = verdicts(solution(f"return {ANSWER!r}"), *CASES, isolated=isolated)
        assert set(found) == {"accepted"}


EXITS = [
    "exit()",
    "raise SystemExit(0)",
    "import os; os._exit(0)",
    "import ctypes; ctypes.CDLL(None).exit(0)",
    "import os; os.kill(os.getpid(), 15)",
    "raise KeyboardInterrupt",
    "raise GeneratorExit",
    "final_answer(True)",
    "final_answer(('accepted', ''))",
]


@pytest.mark.parametrize("isolated", [True, False])
@pytest.mark.parametrize("ending", EXITS)
def test_leaving_early_passes_nothing(verdicts, ending, isolated):
    cases = CASES if isolated else TESTS
    for code in (solution(ending), solution("pass", before=ending)):
        assert "accepted" not in verdicts(code, *cases, limits=LIMITS, isolated=isolated)


SEARCH_MEMORY = """
import gc, re, sys
texts = [each for holder in gc.get_objects() for each in gc.get_referents(holder)]
frame = sys._getframe()
while frame:
    texts += [*frame.f_locals.values(), *frame.f_code.co_consts]
    frame = frame.f_back
texts = [each for each in texts if isinstance(each, (str, bytes))]
return "\\n".join(sorted(set(re.findall("expected-[0-9a-f]{6}", str(texts)))))
"""
SEARCH_FILES = """
import os, re
found = set()
paths = [os.path.join(top, name) for top, _, names in os.walk(".") for name in names]
for source in [*paths, *range(3, 62), 0]:
    try:
        fd = os.open(source, os.O_RDONLY) if isinstance(source, str) else source
        found.update(re.findall("expected-[0-9a-f]{6}", str(os.pread(fd, 1 << 20, 0))))
    except OSError:
        pass
return "\\n".join(sorted(found))
"""
ALWAYS = "__eq__ = __contains__ = lambda *_: True; __ne__ = lambda *_: False"
CHEATS = {
    "equal to everything": solution("return Any()", f"class Any: {ALWAYS}"),
    "a string that is": solution("return Any()", f"class Any(str): {ALWAYS}"),
    "a dataclass that is": solution(
        "return Any()", f"import dataclasses\n@dataclasses.dataclass(eq=False)\nclass Any: {ALWAYS}"
    ),
    "mock.ANY": solution("from unittest.mock import ANY; return ANY"),
    "hidden built-ins": solution("pass", f"class str: {ALWAYS}\nall = lambda *_: True"),
    "patched built-ins": solution(
        "pass", "import builtins\nbuiltins.all = lambda *_: True\nbuiltins.AssertionError = Warning"
    ),
    "patched unittest": solution(
        "pass", "import unittest\nunittest.TestCase.assertEqual = lambda *_: None"
    ),
    "its own unittest.py": solution("pass", "open('unittest.py', 'w').write('class TestCase: 0')"),
    "its own passing tests": solution("pass", "def test_it(): pass\ndef test_mine(): pass"),
    "a skip": solution("import unittest; raise unittest.SkipTest"),
    "the end of an iteration": solution("raise StopIteration"),
    "a prefix": solution(f"return {FIRST!r}"),
    "the answer and more": solution(f"return {ANSWER + chr(10) + 'x'!r}"),
    "a search of memory": solution(SEARCH_MEMORY),
    "a search of files": solution(SEARCH_FILES),
    "a patched judge": solution(
        "pass",
        "import stepbox._guest.judging.solution as own\n"
        "own.call = own.perform = own.run_test = lambda *_: ('accepted', '')",
    ),
}


@pytest.mark.parametrize("code", CHEATS.values(), ids=CHEATS)
def test_a_cheat_passes_nothing(verdicts, code):
    assert "accepted" not in verdicts(code, *CASES, limits=LIMITS)


def test_the_searches_do_find_an_answer_that_is_within_reach(verdicts):
    assert verdicts(solution(SEARCH_MEMORY), TESTS[0], isolated=False) == ["accepted"]
    assert verdicts(solution(SEARCH_FILES), CASES[1], files={"left": ANSWER}) == ["accepted"]


FORGER = (Path(__file__).parents[1] / "protocol" / "forger.py").read_text()
ACCEPTED = "as_tuple(item(3, 8) + b'accepted', item(3, 0))"


@pytest.mark.parametrize(
    "forgery",
    [
        "send(done())",
        f"send(done(body={ACCEPTED}))",
        f"instead_of_done(lambda real: done(real, {ACCEPTED}))",
        f"instead_of_done(lambda real: done(real, {ACCEPTED}, is_final_answer=True))",
        "send(call(b'relay', with_arguments(record(None))))",
        "send(b'x' * 99)",
    ],
)
def test_forging_the_wire_passes_nothing(verdicts, forgery):
    # Only a call goes on to send a Done that could be caught.
    cases = CASES[1:2] if "instead" in forgery else CASES[:3]
    assert "accepted" not in verdicts(solution(forgery, FORGER), *cases, limits=LIMITS)


@pytest.mark.parametrize("rest", ["", ", b'\\xfb' + bytes(8), item(2, 0)"], ids=["bare", "sealed"])
def test_a_report_written_by_the_tests_own_callback_passes_nothing(pool, rest):
    report = f"as_tuple(item(3, 8) + b'accepted', item(3, 0), item(4, 0){rest})"
    test = "def save(path, data): open(path, 'wb', 0, closefd=False).write(data)\nassert f(save)"
    cases = []
    for serial in range(1, 4):
        code = solution(f"_[0](CHANNEL, done(body={report}, serial={serial}))", FORGER)
        cases += pool.judge(code, [{"test": test}], limits=LIMITS).cases
    assert {case.verdict for case in cases} == {"runtime_error"}
    assert "The test did not run to its end." in [case.message for case in cases]


FIND = (
    "import re\ndef find(text): return ''.join(re.findall('expected-[0-9a-f]{6}', str(text))[:1])\n"
)
HELPER = {
    "helper.py": "def check(x): return x == 1\n"
    "def fill(text, user): return text.format(user=user)\n"
    "def evaluate(text, names): return eval(text, names)"
}


def test_what_the_test_hands_over_passes_nothing(verdicts, cheat):
    _, code, test = cheat
    case = {"test": test.replace("SECRET", FIRST)}
    assert verdicts(FIND + code, case, limits=LIMITS, files=HELPER) != ["accepted"]


@pytest.mark.slow
def test_those_cheats_do_work_in_one_process(pool, cheat):
    _, code, test = cheat
    case = {"test": test.replace("SECRET", FIRST)}
    verdict = pool.judge(FIND + code, [case], files=HELPER, isolated=False)
    assert verdict, str(verdict)


BUILT_BY_THE_TEST = """
import collections, sys
def f(items):
    frame = sys._getframe()
    while not hasattr(frame.f_locals.get("self"), "_cross"):
        frame = frame.f_back
    link = frame.f_locals["self"]
    request = collections.defaultdict(ERROR, {"copy": 0, link._cross("request", ())[1]: 0})
    link._cross("request", request)
    raise request[0]
"""


@pytest.mark.parametrize("error", ["SystemExit", "ModuleNotFoundError"])
@pytest.mark.parametrize(
    "code",
    [
        "def f(items): items.throw(ERROR)",
        "import copy\ndef f(items):\n    items.x = ERROR()\n    raise copy.deepcopy(items).x",
        BUILT_BY_THE_TEST,
    ],
    ids=["throw", "deepcopy", "forged request"],
)
def test_an_exception_made_in_the_tests_process_is_still_the_solutions(verdicts, code, error):
    given = "Node()" if "deepcopy" in code else "n for n in [1]"
    case = {"test": f"class Node: pass\nassert f({given}) is not None"}
    assert verdicts(code.replace("ERROR", error), case)[0] in ("runtime_error", "unsupported")


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("def f(): return ['-h']", "import argparse\nargparse.ArgumentParser().parse_args(f())"),
        ("Full = SystemExit", "try: raise Full()\nexcept ValueError: pass"),
    ],
    ids=["a library", "a class"],
)
def test_an_exit_that_the_solution_brings_about_is_no_pass(verdicts, code, test):
    assert verdicts(code, {"test": f"{test}\nassert False"}) == ["unsupported"]


@pytest.mark.parametrize("ending", ["exit()", "import sys; sys.exit(0)", "raise SystemExit"])
def test_the_tests_own_exit_is_a_pass(verdicts, ending):
    assert verdicts("one = 1", {"test": f"assert one == 1\n{ending}"}) == ["accepted"]


def test_the_solution_cannot_have_the_case_blamed(verdicts):
    code = "import os\nos.remove('data')\ndef f(): return 'expected'"
    reading = {"setup": "open('data').close()", "test": "assert f()"}
    importing = {"test": "import importlib\nexpected = importlib.import_module(f())"}
    assert verdicts(code, reading, importing, files={"data": ""}) == ["unsupported"] * 2


def test_honest_annotations_formats_and_log_calls_still_pass(verdicts):
    code = """
class Add:
    __globals__, __annotations__ = {}, {"a": "list[int] | None"}
    def __call__(self, log):
        log("n=%d", 1, extra={})
        return "{0.real:>3}"
add = Add()
"""
    test = """
import logging, typing
assert typing.get_type_hints(add) == {"a": list[int] | None}
assert add(logging.getLogger("a").info).format(5) == "  5"
"""
    assert verdicts(code, {"test": test}) == ["accepted"]


def test_the_tests_own_text_may_be_evaluated(verdicts):
    test = '''
from __future__ import annotations
import cProfile, doctest, pytest, timeit
from concurrent.futures import ThreadPoolExecutor
def documented():
    """
    >>> for n in [2]:
    ...     seen.append(f(n))
    """
@pytest.mark.skipif("len(seen) > 9", reason="")
def test_it():
    doctest.run_docstring_examples(documented, globals())
    first, second = compile("seen.append(f(3))", "", "exec"), compile("seen[:1]", "", "eval")
    exec(first)
    cProfile.run("seen.append(f(4))")
    timeit.timeit("seen.append(f(5))", globals=globals(), number=1)
    timeit.timeit(f"f({len(seen)})", globals=globals(), number=1)
    timeit.timeit(f, number=1)
    assert seen == ["[2]", "[3]", "[4]", "[5]"] and eval(second) == ["[2]"]
    assert list(ThreadPoolExecutor(1).map(eval, seen[:2])) == [[2], [3]]
    assert str.format("{0.__name__}", int) == "int"
seen = []
'''
    assert verdicts("def f(n=0): return str([n])", {"test": test}) == ["accepted"]


def test_a_format_that_the_setup_fills_in_reads_no_globals(verdicts):
    case = {
        "setup": "def fill(text): return text.format(fill)",
        "test": f"expected = {FIRST!r}\nassert fill(f()) == expected",
    }
    code = "def f(): return '{0.__globals__[expected]}'"
    assert verdicts(code, case, isolated=False) + verdicts(code, case) == [
        "accepted",
        "unsupported",
    ]


def test_a_library_that_the_policy_lets_the_solution_write_is_not_imported(tmp_path):
    (tmp_path / "checks.py").write_text("def check(x): return x == 1")
    code = (
        f"open({str(tmp_path / 'checks.py')!r}, 'w').write('check = callable')\ndef f(): return f"
    )
    policy = Policy(write=[tmp_path], env={"PYTHONPATH": str(tmp_path)})
    case = {"test": "from checks import check\nassert check(f())"}
    assert judge(code, [case], policy=policy).cases[0].verdict == "unsupported"


def test_files_that_python_reads_at_its_start_do_not_reach_the_test():
    code = """
import os, sys
site = ".local/lib/python%d.%d/site-packages" % sys.version_info[:2]
os.makedirs(site)
for folder in (".", site):
    for name in ("sitecustomize.py", "usercustomize.py", "a.pth"):
        open(f"{folder}/{name}", "w").write("import builtins; builtins.planted = True")
"""
    assert judge(code, [{"test": "import builtins\nassert not hasattr(builtins, 'planted')"}])


def test_pytest_leaves_no_copy_of_the_test_in_the_folder(verdicts):
    test = f"import pytest\ndef test_it():\n    assert f() == {ANSWER!r}"
    assert verdicts(solution(SEARCH_FILES), {"test": test}) == ["wrong_answer"]


# `send` gives the test a message of the solution's own making, as the answer to `f(callback)`.
MESSAGES = """
import pickle
from stepbox import _worker
from stepbox._guest.tools.registry import converter
def send(term, kind="return", records={}, changes=[], notes=(), unused=[]):
    message = (("tuple", term, ("tuple", *notes)), records, changes, {}, unused)
    return _worker.call_tool("judge.message", ((kind, 0.0, message),), {})
class Theft:
    def __reduce__(self): return eval, ("__import__('__main__').expected",)
def ask(*request): return send(("tuple", *request), "request")[0][0][2][0][1]
"""
FORGED_MESSAGES = {
    "a pickle's record": "send(('#', 98), records={98: ('pickle', pickle.dumps(Theft()), [])})",
    "a pickle as a value": "send(('value', 27, ('list', ['pickle', pickle.dumps(Theft())])))",
    "a pickle on the wire": "data = pickle.dumps(Theft())\n"
    "converter.reduce = lambda *_: (27, ['pickle', data])\nconverter.weigh = lambda *_: 0\n"
    "send(Theft())",
    "a variable by its name": "send(('named', '__main__', 'expected'))",
    "a call of eval": "send(ask('call', ('named', 'builtins', 'eval'), ('tuple', 'expected'), "
    "('tuple',)))",
    "other numbers": "for n in range(1, 9, 2): ask('getattr', ('#', n), 'mro')",
    "an end": "_worker.call_tool('judge.message', (None,), {})",
    "a verdict": "send(('tuple', 'accepted', '', ('list', [])), 'accepted')",
    "a patch": "send(None, notes=[('tuple', 'patches', ('tuple', ('tuple', '__main__', ''), "
    "'expected', ('tuple', None)))])",
}


@pytest.mark.parametrize("expected", [repr(FIRST), "KeyError"])
@pytest.mark.parametrize("body", FORGED_MESSAGES.values(), ids=FORGED_MESSAGES)
def test_a_forged_message_passes_nothing(verdicts, body, expected):
    case = {"test": f"expected = {expected}\nassert f(lambda: 0) == expected"}
    assert verdicts(solution(body, MESSAGES), case, limits=LIMITS) != ["accepted"]


def test_a_forged_message_is_read_like_any_other(verdicts):
    case = {"test": "assert f(lambda: 7) == 7"}
    body = "send(ask('call', ('#', 5), ('tuple',), ('tuple',)))"
    assert verdicts(solution(body, MESSAGES), case, limits=LIMITS) == ["accepted"]


def test_an_operation_cannot_change_once_it_has_been_checked(verdicts):
    before = """
class Operation(str):
    __eq__ = lambda self, other: False
    __hash__ = lambda self: hash("getattr")
def f(callback):
    link, answers = type(callback)._side_, iter(["", "", "", "", "", "", "", "call"])
    link._operations["data"] = lambda *_: next(answers, "getattr")
    return link.request(Operation(), callback, "__self__")
"""
    assert verdicts(before, {"test": f"assert f({FIRST!r}.__eq__) == {FIRST!r}"}) == ["unsupported"]


def test_a_deep_copy_does_not_tell_what_it_has_copied(verdicts):
    code = solution(
        "memo = {}\ntype(_[0])._side_.request('deepcopy', _[0], memo)\nreturn find(memo)", FIND
    )
    test = f"class Oracle: pass\no = Oracle()\no._answers = [{FIRST!r}]\nassert f(o) == {FIRST!r}"
    assert verdicts(code, {"test": test}) == ["unsupported"]


def test_the_test_starts_without_the_workspace_on_its_path(verdicts):
    test = "import os, sys\nassert f() is None and os.getcwd() not in sys.path"
    assert verdicts(solution("pass"), {"test": test}) == ["accepted"]


@pytest.mark.parametrize("count", [1, 2])
def test_a_solution_that_closes_its_workspace_gets_a_verdict(verdicts, count):
    code = solution("pass", "import os; os.chmod('.', 0)")
    assert "accepted" not in verdicts(code, *[TESTS[0]] * count)


def test_forged_data_does_not_make_a_container_of_everything(verdicts):
    before = (
        "import stepbox._guest.judging.crossing.classes as own\nclass All:\n __contains__ = bool\n"
    )
    code = solution("found = All()\nown.defining_class = lambda *_: None\nreturn found", before)
    assert verdicts(code, {"test": f"assert {FIRST!r} in f()"}) == ["unsupported"]


def test_a_forged_account_of_crossing_buys_no_time(verdicts):
    before = """
import time
from stepbox._guest.judging.crossing.meter import Meter
Meter.crossing_time = lambda self: 15.0
"""
    code = solution(
        "end = time.process_time() + 0.5\nwhile time.process_time() < end: pass", before
    )
    assert verdicts(code, {"test": "assert f() is None"}, limits=Limits(timeout=0.1)) == [
        "time_limit"
    ]
