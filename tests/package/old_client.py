"""A pytest plugin for an old release's tree: its own client must meet the installed server."""

import subprocess
import sys
from pathlib import Path

import stepbox


def pytest_sessionstart(session):
    assert Path(stepbox.__file__).is_relative_to(session.config.rootpath / "python")
    command = [sys.executable, "-c", "import stepbox; print(stepbox.__file__, end='')"]
    assert Path(subprocess.check_output(command, text=True)).is_relative_to(sys.prefix)
