"""A tool's exceptions, as the code meets them."""

import json
import subprocess
import urllib.error

import pytest

import stepbox
from skips import since_python


class QuotaError(KeyError, ValueError):
    def __init__(self, user, key):
        super().__init__(user, key)

    def __str__(self):
        return f"{self.args[0]} is over quota"


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def raising(error):
    def secret_function_name():
        raise error

    return {"tool": secret_function_name}


def caught(error, clause, expression):
    code = f"try:\n    tool()\nexcept {clause} as e:\n    seen = {expression}\nseen"
    result = stepbox.run("import json\n" + code, tools=raising(error))
    result.raise_for_error()
    return result.value


@pytest.mark.parametrize(
    ("error", "clause"),
    [
        (KeyError("k"), "KeyError"),
        (KeyError(("a", 1)), "LookupError"),
        (KeyError(frozenset({1})), "KeyError"),
        (ValueError(), "ValueError"),
        (ValueError("a", 2), "ValueError"),
        (ValueError("\ud800"), "ValueError"),
        (FileNotFoundError(2, "No such file", "a.txt"), "FileNotFoundError"),
        (TimeoutError("slow"), "OSError"),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), "UnicodeDecodeError"),
        (StopIteration(3), "StopIteration"),
        (SyntaxError("bad", ("f.py", 1, 2, "x =")), "SyntaxError"),
        (MemoryError("full"), "MemoryError"),
        (QuotaError("ada", "sk-1"), "KeyError"),
        (QuotaError("ada", "sk-1"), "ValueError"),
        (json.JSONDecodeError("bad", "{", 1), "json.JSONDecodeError"),
        (urllib.error.HTTPError("u", 404, "Not Found", {}, None), "OSError"),
        (subprocess.CalledProcessError(1, ["x"]), "Exception"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_it_is_caught_by_its_bases_with_its_name_and_message(error, clause):
    assert caught(error, clause, "type(e).__name__, str(e)") == (type(error).__name__, str(error))
    uncaught = stepbox.run("tool()", tools=raising(error)).error
    assert (uncaught.kind, uncaught.type, uncaught.line) == ("exception", type(error).__name__, 1)


def test_a_built_in_exception_is_of_the_real_class_with_its_arguments():
    assert caught(KeyError("k"), "KeyError", "type(e) is KeyError, e.args") == (True, ("k",))
    error = FileNotFoundError(2, "No such file", "a.txt")
    assert caught(error, "OSError", "e.errno, e.filename") == (2, "a.txt")


def test_the_hosts_traceback_cause_and_hidden_arguments_stay_there():
    error = QuotaError("ada", "sk-1")
    error.__cause__ = ValueError("sk-2")
    result = stepbox.run("x = 1\ntool()", tools=raising(error))
    assert result.error.traceback.splitlines()[-1] == "QuotaError: ada is over quota"
    assert result.error.traceback.count("File ") == 1
    seen = caught(error, "Exception", "repr((e, e.args, vars(e), e.__cause__, e.__context__))")
    for text in (seen, json.dumps(result.to_dict())):
        assert not any(word in text for word in ("sk-", "secret_function_name", __file__))


def test_an_exception_that_cannot_be_printed_still_arrives():
    assert caught(Unprintable(), "Exception", "type(e).__name__") == "Unprintable"


def test_a_huge_message_is_cut():
    assert caught(ValueError("x" * 10**7), "ValueError", "len(str(e))") < 60_000


@since_python(3, 11, why="there are no exception groups")
def test_a_group_keeps_its_members():
    group = ExceptionGroup("both", [KeyError("k"), OSError("o")])  # noqa: F821
    shown = caught(group, "ExceptionGroup", "e.message, repr(e.exceptions)")
    assert shown == ("both", "(KeyError('k'), OSError('o'))")


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_a_stop_on_the_callers_thread_cancels_the_step_and_propagates(make_session, stop):
    session = make_session(tools=raising(stop()))
    session.run("x = 1")
    with pytest.raises(stop):
        session.run("x = 2\ntool()")
    assert session.run("x").value == 1


def test_an_exit_on_a_helper_thread_fails_the_call():
    limits = stepbox.Limits(tool_timeout=60)
    error = stepbox.run("tool()", tools=raising(SystemExit(0)), limits=limits).error
    assert (error.kind, error.type) == ("exception", "SystemExit")


def test_a_tools_own_refusal_gets_no_advice_about_the_sandbox():
    error = stepbox.run("tool()", tools=raising(PermissionError(13, "Denied", "/srv/a"))).error
    assert "Policy" not in str(error)
