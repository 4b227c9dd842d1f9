"""!command, %%bash and %pip. Where processes are not granted, subprocess raises on their line."""

from __future__ import annotations

import glob
import importlib
import os
import re
import shlex
import site
import sys

from stepbox._guest import startup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import CompletedProcess
    from typing import Any

    from stepbox._guest.notebook.invocation import Invocation

_PIP = re.compile(r"(?:python3? +-m +)?pip3?(?= |$)")
_OWN_DESTINATION = re.compile(r" (-t|--target|--prefix|--user|--root)\b")
# Where pip installs, since the interpreter's own folders cannot be written.
_PREFIX = "~/.local"


class Lines(list[str]):
    """A command's output, with the views that IPython's SList has."""

    @property
    def s(self) -> str:
        return " ".join(self)

    @property
    def n(self) -> str:
        return "\n".join(self)

    def sort(self) -> Lines:  # type: ignore[override]
        """As SList's, it makes a new list."""
        return Lines(sorted(self))


def system(magic: Invocation) -> None:
    _command(magic, magic.arguments, captures=False)


def output_lines(magic: Invocation) -> Lines:
    return Lines(_command(magic, magic.arguments, captures=True).splitlines())


def alias(magic: Invocation) -> None:
    program = "ls -F" if magic.name == "ls" else magic.name
    _command(magic, f"{program} {magic.arguments}", captures=False)


def script(magic: Invocation) -> None:
    """Unlike !command, it raises if it fails, as in IPython."""
    import subprocess

    # Long options are the magic's wherever they stand, and the other words are the shell's.
    own = [word for word in magic.words() if re.match("--.", word)]
    words = [word for word in magic.words() if word not in own]
    goes_on, _ = magic.options(own, "", "no-raise-error")
    options, arguments = magic.options(words, "elo:suvx")
    if arguments and "-s" not in options:
        raise magic.mistake("takes arguments for its script after -s")
    flags = [word for word in words[: len(words) - len(arguments)] if word != "--"]
    # Not on standard input, where a command that reads would eat the rest of the script.
    command = [f"/bin/{magic.name}", "-c", *flags, "--", magic.body or "", magic.name, *arguments]
    status = _start(command, _environment(), merges=False, captures=False).returncode
    if status and not goes_on:
        raise subprocess.CalledProcessError(status, str(magic))


def _command(magic: Invocation, command: str, *, captures: bool) -> str:
    if command.rstrip().endswith("&"):
        raise OSError("Background processes not supported.")
    command = magic.expand(command)
    environment = _environment()
    if pip := _PIP.match(command):
        command = f"{shlex.quote(sys.executable)} -m pip{command[pip.end() :]}"
        environment.setdefault("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        if not startup.confinement.processes and not _OWN_DESTINATION.search(command):
            environment.setdefault("PIP_PREFIX", os.path.expanduser(_PREFIX))
    shell = "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"
    ended = _start([shell, "-c", command], environment, merges=True, captures=captures)
    if pip:
        for folder in _package_folders():
            site.addsitedir(folder)
        importlib.invalidate_caches()
    if status := ended.returncode:
        magic.warn(f"the command ended with status {status}.")
    if not captures:
        magic.globals["_exit_code"] = 128 - status if status > 128 else status
    return ended.stdout or ""


def _start(
    command: list[str], environment: dict[str, str], *, merges: bool, captures: bool
) -> CompletedProcess[str]:
    import subprocess

    stdout = subprocess.PIPE if captures else _destination(sys.stdout)
    ended = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.STDOUT if merges else _destination(sys.stderr),
        env=environment,
        encoding="utf-8",
        errors="replace",
    )
    if not captures:
        print(ended.stdout or "", end="")
        print(ended.stderr or "", end="", file=sys.stderr)
    return ended


def _destination(stream: Any) -> int:
    """Its own descriptor, so that the output is live. A stream in memory is served by a pipe."""
    import subprocess

    try:
        stream.flush()
        return int(stream.fileno())
    except (AttributeError, OSError, ValueError):
        return subprocess.PIPE


def _package_folders() -> list[str]:
    prefix = glob.escape(os.path.expanduser(_PREFIX))
    folder = "lib*/python3*/*-packages"
    return [*glob.glob(f"{prefix}/{folder}"), *glob.glob(f"{prefix}/local/{folder}")]


def _environment() -> dict[str, str]:
    """`python` is this interpreter, and it finds what pip has installed."""
    environment = dict(os.environ)
    if startup.confinement.processes:  # compat/processes.py has seen to it.
        return environment
    programs = [os.path.dirname(sys.executable), environment.get("PATH", os.defpath)]
    environment["PATH"] = os.pathsep.join([*programs, os.path.expanduser(f"{_PREFIX}/bin")])
    if folders := _package_folders():
        folders += filter(None, [environment.get("PYTHONPATH")])
        environment["PYTHONPATH"] = os.pathsep.join(folders)
    return environment
