"""What a shell's commands cost, beside the same ones unconfined."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Iterator

import stepbox
from bench.engines import Field
from bench.timing import Row, Target, compare, timed

# Left out, unless it is installed.
BUBBLEWRAP = "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --tmpfs /tmp"
MODULES = 10
MODULE = """
def count_words(text):
    return {word: text.split().count(word) for word in text.split()}
"""
TESTS = """
import json

import pytest

from module_{0} import count_words


@pytest.mark.parametrize("times", range(1, 11))
def test_counts(times):
    assert count_words("a b " * times) == dict(a=times, b=times)


def test_a_file(tmp_path):
    (tmp_path / "counts").write_text(json.dumps(count_words("a a")))
    assert json.loads((tmp_path / "counts").read_text()) == dict(a=2)
"""


def _plain(command: list[str], **options: object) -> int:
    return subprocess.run(command, **options).returncode


def shell(field: Field) -> Iterator[Row]:
    with stepbox.Session(policy=stepbox.Policy(shell=True)) as session:
        # By its path, since the two have different lists to search.
        true = [shutil.which("true") or "true"]
        trials = {
            "stepbox": timed(lambda: session.exec(true).exit_code, 0),
            "CPython": timed(lambda: _plain(true), 0),
            "bubblewrap": timed(lambda: _plain([*BUBBLEWRAP.split(), *true]), 0),
        }
        targets = [Target(1.5, "CPython"), Target(1, "bubblewrap")]
        yield Row("`exec` of `true`, beside `subprocess.run`", compare(trials, 2), targets)
        trials = {
            "stepbox": trials["stepbox"],
            "CPython": timed(lambda: _plain(true, capture_output=True), 0),
        }
        yield Row("The same, where that too captures the output", compare(trials, 2))

        for number in range(MODULES):
            session.write_file(f"module_{number}.py", MODULE)
            session.write_file(f"test_{number}.py", TESTS.format(number))
        pytest = [sys.executable, "-m", "pytest", "-q"]
        # Otherwise it would time the imports of whatever else is installed.
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        outside = {"cwd": session.workspace, "env": env, "capture_output": True}
        trials = {
            "stepbox": timed(lambda: session.exec(pytest, env=env).exit_code, 0),
            "CPython": timed(lambda: _plain(pytest, **outside), 0),
        }
        yield Row("A small project's pytest run", compare(trials, 10), [Target(1.05, "CPython")])
