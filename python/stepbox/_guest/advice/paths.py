"""Help for a path that is refused or missing. What it says is checked against the file system."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from stepbox._guest import startup
from stepbox._guest.advice import origin

_OUTSIDE = "The sandbox does not allow this access to {path}."
_READ_ONLY = "The sandbox allows reading {path}, but does not allow changing it."
_NO_OVERRIDE = (
    "{path} is another user's, and its mode does not allow this. Here not even root may override "
    "that. The operator can change its owner or mode."
)
_NO_EFFECT = (
    "{path} is granted, so something else refuses it: another confinement around this program, or "
    "a shared file system on which Landlock does not work, such as WSL2's /mnt/c."
)
_NOT_A_PROGRAM = (
    "The sandbox runs only the system's programs, Python's, and those in the current directory. "
    "Copy {path} there if it can be read, and make the copy executable with chmod."
)
_HIDDEN = f"{_OUTSIDE} It hides what is not granted, so that may be on the machine all the same."
_MOVING = (
    "The sandbox does not allow moving or linking a file between these folders. Use shutil.move "
    "or shutil.copy."
)
_MAX_GRANTS_SHOWN = 8
_MAX_NAMES = 5000
_MAX_CANDIDATES = 20


def is_within(path: str, folders: Iterable[str]) -> bool:
    starts = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
    return os.path.join(os.path.realpath(path), "").startswith(starts)


def could_own(path: str) -> bool:
    """Whether this user, unconfined, has an owner's rights to an existing file."""
    return os.path.exists(path) and os.geteuid() in (0, os.stat(path).st_uid)


def _writable() -> list[str]:
    return [*startup.own_folders, *(path for path, writable in startup.granted.items() if writable)]


def guards_files() -> bool:
    return bool(startup.confinement.landlock_abi) or startup.confinement.hides_files


def is_hidden(path: str) -> bool:
    shown = [*startup.own_folders, *startup.granted, *startup.default_grants]
    return startup.confinement.hides_files and not is_within(path, shown)


def for_hidden(action: str, files: list[str]) -> str:
    """For a call that failed with ENOENT, as it does for all that the sandbox hides."""
    for path in filter(is_hidden, files):
        shown = repr(os.path.realpath(path)[:200])
        return _HIDDEN.format(path=shown) + _how_to_grant(path, action, action != "read")
    return ""


def _how_to_grant(path: str, action: str, is_entry: bool) -> str:
    return (
        f" The operator can grant {'its folder' if is_entry else 'it'} with "
        f"Policy({'read' if action == 'read' else 'write'}=[...]).{_grants()}\n"
        + _use_workspace(path)
    )


def _is_closed_by_mount(path: str, mode: int) -> bool:
    """Whether it is the sandbox's own root folder that makes access(2) fail."""
    if not startup.confinement.hides_files or is_within(path, startup.own_folders):
        return False
    if is_hidden(path):
        return True
    if mode == os.W_OK:
        return not is_within(path, _writable())
    is_program = os.path.isfile(path) and os.stat(path).st_mode & 0o111
    return mode == os.X_OK and bool(is_program) and bool(os.statvfs(path).f_flag & os.ST_NOEXEC)


def for_denied(action: str, files: list[str]) -> str:
    """For a call that failed with EACCES or EROFS. A file's mode or disk can give those too."""
    for path in files:
        shown = repr(os.path.normpath(path)[:200])
        # To make, remove or rename a file is to write to its folder.
        is_entry = action == "entry" or (action == "write" and not os.path.exists(path))
        named = path.rstrip("/") if action == "entry" else os.path.realpath(path)
        target = os.path.dirname(named) if is_entry else named
        mode = {"read": os.R_OK, "start": os.X_OK}.get(action, os.W_OK)
        # Landlock has no say in access(2), so this asks only about the owner and the mode.
        if not os.access(target, mode) and not _is_closed_by_mount(target, mode):
            if action == "start" and os.path.isfile(target) and could_own(target):
                return f"{shown} is not executable. Make it so with chmod."
            if os.geteuid() == 0 and os.path.exists(target) and os.stat(target).st_uid != 0:
                return _NO_OVERRIDE.format(path=repr(target[:200]))
            return "" if os.path.lexists(path) else _for_foreign(path)
        if not guards_files() or is_within(target, startup.own_folders):
            continue
        is_default = is_within(target, startup.default_grants)
        is_readable = is_default or is_within(target, startup.granted)
        if action == "start":
            return "" if is_default or os.path.isdir(path) else _NOT_A_PROGRAM.format(path=shown)
        if action == "read" and is_readable:
            return _NO_EFFECT.format(path=shown) if is_default else ""
        if startup.confinement.hides_files and is_within(target, ["/proc"]):
            return f"{_OUTSIDE.format(path=shown)} On this machine it has no /proc to show."
        if startup.confinement.shell and (advice := _for_shell(target, shown)):
            return advice
        if not is_within(target, _writable()):
            refusal = (_READ_ONLY if is_readable else _OUTSIDE).format(path=shown)
            return refusal + _how_to_grant(path, action, is_entry)
    return ""


def _for_shell(path: str, shown: str) -> str:
    outside = _OUTSIDE.format(path=shown)
    if is_within(path, ["/proc"]):
        return (
            f"{outside} Of /proc it shows only the usual facts about the session's own processes."
        )
    if os.path.realpath(path) in ("/tmp", "/var/tmp") and not is_within(path, _writable()):
        return f"{outside} This machine cannot give the session a /tmp of its own. Use $TMPDIR."
    return ""


def for_moving(files: list[str]) -> str:
    """For a call that failed with EXDEV. Landlock and a move between two mounts both give that."""
    policy, folders = startup.confinement, [os.path.dirname(path.rstrip("/")) for path in files]
    try:
        # The kernel never renames ".", and checks only the mounts before it says so.
        os.rename(*(os.path.join(folder, ".") for folder in folders))
    except OSError as probe:
        if policy.hides_files and len({os.stat(each).st_dev for each in folders}) == 1:
            return _MOVING  # Each grant is a mount.
        if probe.errno != errno.EBUSY or not policy.landlock_abi:
            return ""
    # The oldest Landlock refuses every such move, and none lets a file become runnable by one.
    can_grant = policy.landlock_abi > 1 and not policy.processes
    if can_grant and all(is_within(folder, _writable()) for folder in folders):
        return ""
    return _MOVING + (" Both folders would have to be in Policy(write=[...])." if can_grant else "")


def _grants() -> str:
    shown = [
        f"{path!r} ({'read and write' if writable else 'read'})"
        for path, writable in islice(startup.granted.items(), _MAX_GRANTS_SHOWN)
    ]
    more = ", and more" if len(startup.granted) > len(shown) else ""
    return f" Granted so far: {', '.join(shown)}{more}." if shown else ""


def _use_workspace(path: str) -> str:
    """Where `path`, which is outside the workspace, should be instead."""
    name = os.path.basename(path.rstrip("/"))[:100]
    advice = f"Your files are in the workspace, {startup.workspace!r}, where the code starts."
    if name and os.path.isfile(os.path.join(startup.workspace, name)):
        return f"{advice} It has a file {name!r}."
    example = f", such as {name!r}" if "." in name else ""
    return f"{advice} Use a relative path{example}."


def for_missing(error: BaseException, line: str) -> str:
    """For an error that may be about a file which is not there. `line` is the step's source."""
    if isinstance(error, OSError) and error.filename is not None:
        if not isinstance(error, FileNotFoundError):
            return ""
        path = os.fsdecode(error.filename)
        return _for_spelling(path) or (_for_foreign if os.path.isabs(path) else _for_granted)(path)
    # pandas, numpy and duckdb set no filename. These are what the failing code was given.
    is_bare = type(error) is OSError and not error.errno
    scopes = origin.library_locals(error)[: 1 if is_bare else _MAX_CANDIDATES]
    values = [*re.split("['\"]", line)[1:-1], *(v for scope in scopes for v in scope.values())]
    names = dict.fromkeys(str(v) for v in values if type(v).__name__ in ("str", "PosixPath"))
    is_plain = is_bare or type(error) is FileNotFoundError
    for path in islice((n for n in names if len(n) < 1000 and "\0" not in n), _MAX_CANDIDATES):
        if advice := _for_spelling(path):
            return advice
        if is_plain and os.path.isabs(path) and (advice := _for_foreign(path)):
            return advice
    return ""


def _for_spelling(path: str) -> str:
    """For a missing path that is there in another Unicode normal form."""
    from unicodedata import normalize

    found = ""
    for name in re.findall(r"^/|[^/]+", path):
        if not os.path.lexists(os.path.join(found, name)):
            wanted, name = normalize("NFKC", name), ""
            with suppress(OSError), os.scandir(found or ".") as entries:
                names = (entry.name for entry in islice(entries, _MAX_NAMES))
                name = next((other for other in names if normalize("NFKC", other) == wanted), "")
            if not name:
                return ""
        found = os.path.join(found, name)
    if os.path.normpath(found) == os.path.normpath(path):
        return ""
    return (
        "A file's name looks the same but is in another Unicode normal form, as names from a Mac "
        f"often are. Write it as {found!a}, or take it from os.listdir()."
    )


def _for_foreign(path: str) -> str:
    """For a missing path that the code could not have used anyway, such as one in /mnt/data."""
    ordinary = ("/proc", "/sys", "/dev", "/usr", "/bin", *startup.own_folders, *startup.granted)
    if not guards_files() or os.path.exists(path):
        return ""
    return for_hidden("read", [path]) or ("" if is_within(path, ordinary) else _use_workspace(path))


def _for_granted(name: str) -> str:
    for grant in startup.granted:
        for path in (os.path.join(grant, name), os.path.join(os.path.dirname(grant), name)):
            path = os.path.normpath(path)
            if is_within(path, [grant]) and os.path.exists(path):
                return f"The current directory is the sandbox's own. That file is at {path!r}."
    return ""
