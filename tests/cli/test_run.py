"""stepbox run, and what all commands share."""

import argparse
import codecs
import json
import signal
import subprocess
import sys

import pytest

import stepbox
from cases import STUCK_IN_C
from stepbox import Limits, Policy
from stepbox._cli import options
from stepbox._cli.sources import SourceFile

RUN = [sys.executable, "-m", "stepbox", "run"]


def test_version(stepbox_command):
    done = stepbox_command("--version")
    assert (done.returncode, done.stdout) == (0, f"stepbox {stepbox.__version__}\n")


def test_steps_share_a_session_and_run_in_the_order_given(stepbox_command, tmp_path):
    (tmp_path / "b.py").write_text("seen += 'b'")
    (tmp_path / "-e.py").write_text("print(seen, end='')\nlen(seen)")
    words = ["-c", "seen = 'a'", "b.py", "--timeout", "20", "-", "-c", "seen += 'd'", "--", "-e.py"]
    done = stepbox_command("run", *words, stdin="seen += 'c'")
    assert (done.returncode, done.stdout, done.stderr) == (0, "abcd\n4\n", "")


def test_a_stop_is_shown_once_and_later_steps_still_run(stepbox_command):
    steps = ["-c", "x = 1", "-c", f"x = 2; {STUCK_IN_C}", "-c", "x", "-c", "1 / 0"]
    done = stepbox_command("run", "--cpu-time", "0.3", *steps)
    assert (done.returncode, done.stdout) == (3, "1\n")
    assert done.stderr.count("Limits.cpu_time") == 1
    assert "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["-c", "1 / 0"], 1, "ZeroDivisionError"),
        (["-c", "("], 1, "SyntaxError"),
        (["--imports", "math", "-c", "import os"], 1, "os"),
        (["-c", "10 ** 10 ** 8"], 3, "int_bits"),
        (["-c", "import os; os._exit(0)"], 3, "crashed"),
        ([], 2, "nothing to run"),
        (["-c", "print(1)", "missing.py"], 2, "cannot read missing.py: No such file"),
        (["."], 2, "Is a directory"),
        (["/dev/zero"], 2, "4 MiB"),
        (["--memory", "lots", "-c", "1"], 2, "'lots'"),
        (["a.py", "--timeout", "-1"], 2, "above 0"),
        (["a.py", "--timout", "1"], 2, "--timout"),
        (["--read", "missing", "-c", "1"], 2, "does not exist"),
    ],
)
def test_a_failure_has_its_exit_code_and_reason(stepbox_command, words, code, said):
    done = stepbox_command("run", *words)
    assert (done.returncode, done.stdout) == (code, "")
    assert said in done.stderr
    assert "_cli" not in done.stderr


def test_json_is_one_line_for_each_step(stepbox_command):
    steps = ["-c", "print('\\x1b\\x7f\\u2028')\n{'a': (1, 2)}", "-c", "1 / 0"]
    done = stepbox_command("run", "--json", *steps)
    first, second = map(json.loads, done.stdout.splitlines())
    assert (first["stdout"], first["value"]) == ("\x1b\x7f\u2028\n", {"a": [1, 2]})
    assert (second["ok"], second["error"]["type"]) == (False, "ZeroDivisionError")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.replace("\n", "").isprintable()


def test_the_codes_text_cannot_drive_the_terminal(stepbox_command):
    steps = ["print(text)", "text", "raise ValueError(text)", "( # \x1b[2J"]
    words = [word for step in steps for word in ("-c", step)]
    done = stepbox_command("run", "-c", "text = '\\x1b[2J\\r\\a\\x9b\\u202e é'", *words)
    assert done.stdout == "\\x1b[2J\\r\\x07\\x9b\\u202e é\n" * 2
    assert done.stderr.replace("\n", "").isprintable()


def test_a_line_end_that_comes_in_two_pieces_is_one(stepbox_command):
    code = "import time\nprint(end='a\\r')\ntime.sleep(0.1)\nprint(end='\\nb\\r')"
    assert stepbox_command("run", "-c", code).stdout == "a\nb\\r"


def test_output_is_whole_unless_a_limit_is_given(stepbox_command):
    code = "print('x' * 60_000)"
    whole = stepbox_command("run", "-c", code)
    assert (len(whole.stdout), whole.stderr) == (60_001, "")
    cut = stepbox_command("run", "--output", "4", "-c", code)
    assert cut.stdout == "xx\n... [59,997 characters omitted] ...\nx\n"
    assert "Limits.output" in cut.stderr


def test_images_are_saved_and_replace_nothing(stepbox_command, tmp_path):
    pytest.importorskip("PIL")
    (tmp_path / "figure-1.png").write_text("mine")
    code = "from PIL import Image\nImage.new('RGB', (2, 2))"
    assert "figure-2.png" in stepbox_command("run", "-c", code).stderr
    assert "plots/figure-1.png" in stepbox_command("run", "--images", "plots", "-c", code).stderr
    assert (tmp_path / "figure-1.png").read_text() == "mine"
    for name in ("figure-2.png", "plots/figure-1.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def test_the_workspace_can_be_the_current_folder(stepbox_command, tmp_path):
    (tmp_path / "data.txt").write_text("hi")
    done = stepbox_command("run", "--workspace", ".", "-c", "open('data.txt').read()")
    assert done.stdout == "hi\n"


@pytest.mark.parametrize(
    ("disturb", "code"),
    [
        (lambda child: child.stdout.close(), 141),
        (lambda child: child.send_signal(signal.SIGINT), 130),
    ],
    ids=["closed pipe", "Ctrl-C"],
)
def test_a_disturbed_run_ends_with_no_traceback(disturb, code):
    step = "import time\nfor _ in range(2000): print(1); time.sleep(0.01)"
    command = ["env", "--default-signal=INT", *RUN, "-c", step]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        disturb(child)
        assert b"Traceback" not in child.stderr.read()
    assert child.returncode == code


def test_output_that_cannot_be_written_is_reported():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*RUN, "-c", "print(1)"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (74, b"stepbox: [Errno 28] No space left on device\n")


def parsed(*words):
    parser = argparse.ArgumentParser()
    options.add_session_arguments(parser)
    return parser.parse_args(words)


@pytest.mark.parametrize("field", Limits()._fields())
def test_each_limit_has_a_flag(field):
    flag = "--max-processes" if field == "processes" else "--" + field.replace("_", "-")
    assert options.limits_from(parsed(flag, "7")) == Limits(**{field: 7})
    assert options.limits_from(parsed(flag, "none")) == Limits(**{field: None})


def test_each_policy_field_has_a_flag(monkeypatch):
    monkeypatch.setenv("COPIED", "1")
    words = (
        "--read /a --read /b --write /c --network --env COPIED --env GIVEN=a=b --imports math,re "
        "--deny while --allow + --confinement off"
    )
    assert options.policy_from(parsed(*words.split())) == Policy(
        read=["/a", "/b"],
        write=["/c"],
        network=True,
        env={"COPIED": "1", "GIVEN": "a=b"},
        imports=["math", "re"],
        deny=["while"],
        allow=["+"],
        confinement="off",
    )


SOURCE = "text = '''é\n€'''\nprint(ascii(text))\n"


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + SOURCE.encode(),
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.replace("\n", "\r").encode(),
        ("# -*- coding: cp1252 -*-\n" + SOURCE).encode("cp1252"),
        ("#!/usr/bin/env python\r\n# coding=iso-8859-15\r\n" + SOURCE).encode("iso-8859-15"),
    ],
    ids=["BOM", "CRLF", "CR", "coding line", "coding line after a shebang"],
)
def test_a_file_is_read_as_python_reads_it(tmp_path, data):
    path = tmp_path / "step.py"
    path.write_bytes(data)
    expected = subprocess.check_output([sys.executable, "-IS", path], text=True)
    assert stepbox.run(SourceFile(str(path)).read()).stdout == expected == "'\\xe9\\n\\u20ac'\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SOURCE.encode("utf-16"), "UTF-16"),
        (SOURCE.encode("utf-16-be"), "UTF-16"),
        (SOURCE.encode("utf-32"), "UTF-32"),
        (("\n\n" + SOURCE).encode("cp1252"), "line 3: the byte 0xe9 is not UTF-8"),
        (b"# coding: klingon\n", "klingon"),
        (b"# coding: hex\n", "coding line"),
    ],
    ids=["UTF-16", "UTF-16 with no mark", "UTF-32", "cp1252", "unknown coding", "no text coding"],
)
def test_a_file_that_python_cannot_read_gets_the_cause(tmp_path, data, cause):
    path = tmp_path / "step.py"
    path.write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        SourceFile(str(path)).read()


def test_among_several_files_the_one_that_failed_is_named(stepbox_command, tmp_path):
    (tmp_path / "good.py").write_text("x = 0")
    (tmp_path / "bad.py").write_text("1 / x")
    stderr = stepbox_command("run", "good.py", "bad.py").stderr
    assert '"<step 2>"' in stderr
    assert stderr.endswith("stepbox: step 2 is bad.py\n")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["a.py"], "as in: stepbox run a.py"),
        (["mcp", "--images", "out"], "stepbox mcp: error: unrecognized arguments: --images"),
        (["batch", "in.jsonl", "--output", "out.jsonl"], "characters kept"),
        (["check"], "nothing to check"),
    ],
)
def test_a_likely_slip_is_explained(stepbox_command, words, said):
    done = stepbox_command(*words)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
