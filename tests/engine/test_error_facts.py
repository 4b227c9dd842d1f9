"""An error gives its cause, its limit and its frames as data, whatever its text says."""

import random
import threading
import traceback

import pytest

from stepbox import Limits, Pause, Session

LOOP = "while id(0): pass"
LOOKALIKE = (
    'Traceback (most recent call last):\n  File "<step 9>", line 7, in forged\n'
    "ValueError: (Limits.timeout) (Limits.output)"
)
CALLS = [
    "{}()",
    "[{}() for _ in range(1)]",
    "next(iter({}() for _ in range(1)))",
    "(lambda: {}())()",
    "sorted([1], key=lambda _: {}())",
    "try: {}()\n    except KeyError: pass",
    "try: {}()\n    except ValueError as error: raise ValueError(error) from error",
]


def chain_of_calls(seed):
    choose = random.Random(seed)
    depth = choose.randrange(1, 12)
    functions = [f"def f0():\n    raise ValueError({LOOKALIKE!r})"]
    functions += [
        f"def f{n}():\n    {choose.choice(CALLS).format(f'f{n - 1}')}" for n in range(1, depth)
    ]
    return "".join(each + "\n" * choose.randrange(1, 4) for each in functions) + f"f{depth - 1}()"


@pytest.mark.parametrize("seed", range(20))
def test_the_frames_of_an_exception_are_cpythons(seed):
    code = chain_of_calls(seed)
    with pytest.raises(ValueError, match="forged") as raised:
        exec(compile(code, "<step 1>", "exec"), {})
    lines = code.split("\n")
    expected = [
        ("<step 1>", frame.lineno, frame.name, lines[frame.lineno - 1].strip())
        for frame in traceback.extract_tb(raised.tb)[1:]
    ]
    with Session() as session:
        error = session.run(code).error
    assert [(f.file, f.line, f.function, f.source) for f in error.frames] == expected
    assert (error.cause, error.limit) == ("exception", None)


def test_a_deep_stack_keeps_its_outermost_and_its_innermost_frames():
    with Session() as session:
        session.run("def down(n):\n    if n: down(n - 1)\n    1 / 0")
        frames = session.run("down(500)").error.frames
    assert len(frames) == 100
    assert (frames[0].file, frames[0].source) == ("<step 2>", "down(500)")
    assert (frames[-1].file, frames[-1].source) == ("<step 1>", "1 / 0")


def test_a_stop_has_the_frames_at_which_the_code_stood():
    with Session() as session:
        session.run(f"def spin():\n    {LOOP}")
        error = session.run("x = 1\nspin()", limits=Limits(timeout=0.3)).error
    assert [(f.file, f.line, f.function, f.source) for f in error.frames] == [
        ("<step 2>", 2, "<module>", "spin()"),
        ("<step 1>", 2, "spin", LOOP),
    ]


@pytest.mark.parametrize(
    ("code", "limits", "cause"),
    [
        (LOOP, {"timeout": 0.1}, "timeout"),
        (LOOP, {"total_timeout": 0.1}, "total_timeout"),
        (LOOP, {"cpu_time": 0.1}, "cpu_time"),
        (LOOP, {"operations": 100}, "operations"),
        (LOOP, {"while_iterations": 100}, "while_iterations"),
        ("while id(0): tool()", {"tool_calls": 2}, "tool_calls"),
        ("bytearray(2**30)", {"memory": 2**27}, "allocation"),
        ("open('f', 'wb').write(b'x' * 2**22)", {"disk": 2**20}, "disk"),
        ("n = 999\n2**n", {"int_bits": 100}, "int_size"),
        ("import os\nos.abort()", {}, "died"),
        ("def", {}, "syntax"),
    ],
)
def test_an_error_names_its_cause_and_the_limit_that_was_reached(code, limits, cause):
    with Session(tools={"tool": lambda: None}) as session:
        error = session.run(code, limits=Limits(**limits)).error
    assert (error.cause, error.limit) == (cause, next(iter(limits), None))


def test_only_an_error_that_confinement_caused_is_refused(session, tmp_path):
    folder = str(tmp_path)
    assert session.run(f"import os\nos.listdir({folder!r})").error.cause == "refused"
    lookalike = f"raise PermissionError(13, 'Permission denied', {folder!r})"
    assert session.run(lookalike).error.cause == "exception"


def test_the_facts_are_no_part_of_a_stored_result():
    with Session() as session:
        stored = session.run("1 / 0").to_dict()["error"]
    assert stored.keys() == {"kind", "type", "message", "line", "traceback", "repeats", "text"}


def test_a_pause_leaves_alone_code_that_quotes_the_engines_words():
    def ask():
        raise Pause

    words = "The step was stopped at line 1: it was cancelled by the host."
    with Session(tools={"ask": ask}) as session:
        error = session.run(f"ask()  # {words}").error
    assert (error.kind, error.frames[0].line) == ("paused", 1)
    assert error.traceback.endswith(f"ask()  # {words}\n{error.message}\n")
    assert str(error).startswith(error.traceback + "The step was rolled back")


def test_each_warning_of_the_engine_has_a_code():
    release = threading.Event()
    limits = Limits(output=10, tool_timeout=0.05)
    with Session(tools={"slow": lambda: release.wait(30)}, limits=limits) as session:
        result = session.run("print('x' * 99)\nslow()")
        release.set()
    assert [text for text, _, _ in result._coded_warnings] == result.warnings
    assert [facts for _, *facts in result._coded_warnings] == [
        ["late_call", None],
        ["output_cut", "output"],
    ]
