"""Fits Python's tools for processes to Policy(processes=True). None of this is a boundary."""

from __future__ import annotations

import os
import signal
import sys
import sysconfig
import time
import weakref
from importlib import machinery, util

from stepbox._guest.hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SETTINGS = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    # As root, tar fails if it cannot give files their owners.
    "TAR_OPTIONS": "--no-same-owner",
}
_PLACEHOLDER = "/prefix"
_POLL_SECONDS = 0.005

# Where pip puts things, below a prefix.
_layout: dict[str, str] = {}
_has_jobs = False
# The Popen objects of subprocess and multiprocessing.
_handles: weakref.WeakSet[Any] = weakref.WeakSet()
# Of the children that had ended, unreaped, when the last step did.
_return_codes: dict[int, int] = {}


def install(confined: bool) -> None:
    """Runs in the template, before its preloads."""
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    bases = dict.fromkeys(("base", "platbase"), _PLACEHOLDER)
    paths = sysconfig.get_paths(sysconfig.get_preferred_scheme("prefix"), vars=bases)
    for name in ("purelib", "platlib", "scripts"):
        _layout[name] = os.path.relpath(paths[name], _PLACEHOLDER)
    # child/sitecustomize.py reads these.
    _extend("PYTHONPATH", os.path.join(os.path.dirname(__file__), "child"))
    os.environ["STEPBOX_PREFIX"] = sys.prefix
    if confined:
        os.environ["STEPBOX_CONFINED"] = "1"
    if util.find_spec("pip") is None:
        _lend_bundled_pip()
    when_imported("subprocess", lambda module: _track(module.Popen))
    when_imported("multiprocessing.popen_fork", lambda module: _track(module.Popen))


def enter_workspace(home: str, run: str) -> None:
    """pip installs below `home`, where the worker and its interpreter's other processes look."""
    os.environ["STEPBOX_REFUSALS"] = os.path.join(run, "refusals")
    prefix = os.environ.get("PIP_PREFIX", os.path.join(home, ".local"))
    os.environ["STEPBOX_PIP_PREFIX"] = prefix
    sites = list(dict.fromkeys(os.path.join(prefix, _layout[n]) for n in ("purelib", "platlib")))
    _extend("PATH", os.path.join(prefix, _layout["scripts"]))
    _extend("STEPBOX_SITES", *sites)
    names = [os.path.basename(entry) for entry in sys.path]
    at = next((i for i, name in enumerate(names) if name.endswith("-packages")), len(names))
    sys.path[at:at] = sites
    for site in sites:
        # Python would remember that the folder is missing, and not look again.
        sys.path_importer_cache[site] = machinery.FileFinder(
            site,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )


def set_up_shell(home: str) -> None:
    import pwd

    global _has_jobs
    _has_jobs = True
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = "sandbox"
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    for name, value in (("SHELL", shell), ("USER", user), ("LOGNAME", user)):
        os.environ.setdefault(name, value)
    # The system's profile gives a login shell a PATH without the session's python.
    path = os.environ["PATH"].replace("'", "'\\''")
    try:
        with open(os.path.join(home, ".profile"), "x") as profile:
            profile.write(f"PATH='{path}'\n")
    except OSError:  # An earlier worker has made it.
        pass


def note_return_codes() -> None:
    """Before a checkpoint. The copy is not the children's parent, and so cannot ask."""
    _return_codes.clear()
    for handle in _unfinished():
        try:
            ended = os.waitid(os.P_PID, handle.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except OSError:
            continue
        if ended is not None:
            exited = ended.si_code == os.CLD_EXITED
            _return_codes[handle.pid] = ended.si_status if exited else -ended.si_status


def mark_children_gone() -> None:
    """In a promoted standby. subprocess would take a child that it cannot find for a success."""
    for handle in _unfinished():
        if _has_jobs and handle.pid not in _return_codes:
            _watch_from_afar(handle)
        else:
            handle.returncode = _return_codes.get(handle.pid, -signal.SIGKILL)
    if process := sys.modules.get("multiprocessing.process"):
        for child in (process.current_process(), *process._children):
            if child._parent_pid is not None:
                child._parent_pid = os.getpid()


def _watch_from_afar(handle: Any) -> None:
    """A job may have outlived its parent. Its exit status is then lost, and reads as a kill's."""
    subprocess = sys.modules.get("subprocess")
    raises = subprocess is not None and isinstance(handle, subprocess.Popen)

    def poll(*unused: object, **more: object) -> int | None:
        try:
            os.kill(handle.pid, 0)
        except OSError:
            handle.returncode = -signal.SIGKILL
        return handle.returncode  # type: ignore[no-any-return]

    def wait(timeout: float | None = None) -> int | None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if handle.returncode is None and subprocess and raises:
            raise subprocess.TimeoutExpired(handle.args, timeout)
        return handle.returncode  # type: ignore[no-any-return]

    handle.poll = handle._internal_poll = poll
    handle.wait = wait


def _unfinished() -> list[Any]:
    return [handle for handle in _handles if handle.returncode is None]


def _track(popen: Any) -> None:
    import functools

    plain_init = popen.__init__

    @functools.wraps(plain_init)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        plain_init(self, *args, **kwargs)
        _handles.add(self)

    popen.__init__ = init


def _lend_bundled_pip() -> None:
    """uv makes environments without pip, but the standard library has a copy."""
    folder = os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled")
    if os.path.isdir(folder):
        wheels = (name for name in os.listdir(folder) if name.startswith("pip-"))
        _extend("STEPBOX_SITES", *(os.path.join(folder, name) for name in wheels))


def _extend(variable: str, *paths: str) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, (os.environ.get(variable), *paths)))
