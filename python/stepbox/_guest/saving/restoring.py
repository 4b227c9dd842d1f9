"""The workspace's files, out of a saved session. No file is ever replaced, for it may be newer."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Any
from zlib import crc32

from stepbox._guest import startup
from stepbox._guest.saving import environments
from stepbox._guest.saving.files import is_inside
from stepbox._guest.saving.receiving import MalformedState, Receiver, receive


def _paths(index: dict[str, Any]) -> list[str]:
    """Each folder comes before what is in it."""
    links = (*index.get("hard_links", ()), *index["links"], *index.get("interpreter_links", ()))
    entries = (*index["files"], *links)
    return [*index["folders"], *(entry[0] for entry in entries)]


def check(index: dict[str, Any], room: int | None) -> None:
    """Before anything is written."""
    for path in (*_paths(index), *(first for _, first in index.get("hard_links", ()))):
        if not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise MalformedState(f"it has a path that leaves the workspace: {path[:200]!r}")
    sizes = [entry[1] for entry in index["files"]]
    if min(sizes, default=0) < 0 or (room is not None and sum(sizes) > room):
        raise ValueError(f"its files take {sum(sizes):,} bytes, which Limits.disk does not allow")


def _place(path: str) -> str:
    if not is_inside(os.path.dirname(path)):
        raise ValueError(f"a link would take {path[:200]!r} out of the workspace")
    return os.path.join(startup.workspace, path)


def _unfinished(place: str) -> str:
    """Where a file is written. Always the same, so that the next load clears what a kill left."""
    folder, name = os.path.split(place)
    return os.path.join(folder, f".stepbox-{crc32(os.fsencode(name)):08x}.tmp")


def additions(index: dict[str, Any]) -> list[tuple[str, int | None]]:
    """What `restore` would add to the workspace: each path, and the size of a file."""
    check(index, None)
    sizes = {path: size for path, size, _, _ in index["files"]}
    return [(path, sizes.get(path)) for path in _paths(index) if not os.path.lexists(_place(path))]


def remove(added: list[tuple[str, int | None]]) -> None:
    """After a failed load. What somebody else has put in these places meanwhile stays."""
    for path, _ in added:
        with suppress(OSError, ValueError):
            if stat.S_ISDIR(os.lstat(place := _place(path)).st_mode):
                os.chmod(place, 0o700)
    for path, size in reversed(added):
        with suppress(OSError, ValueError):
            with suppress(FileNotFoundError):
                os.unlink(_unfinished(place := _place(path)))
            status = os.lstat(place)
            if stat.S_ISDIR(status.st_mode):
                os.rmdir(place)
            elif size in (None, status.st_size):
                os.unlink(place)


def restore(index: dict[str, Any]) -> Receiver[list[str]]:
    """Returns the paths that were there already, and differ from the saved ones."""
    made, created, different = set(), [], []
    for path in index["folders"]:
        with suppress(FileExistsError):
            os.mkdir(_place(path), 0o700 if "folder_modes_and_times" in index else 0o777)
            made.add(path)
    for path, size, mode, modified in index["files"]:
        place = _place(path)
        if not os.path.lexists(place):
            yield from _create(place, size, mode & 0o777, modified)
            created.append(path)
        elif not (yield from _compare(place, size)):
            different.append(path)
    for path, first in index.get("hard_links", ()):
        with suppress(FileExistsError):
            os.link(_place(first), _place(path), follow_symlinks=False)
        if first in different or not os.path.samestat(*map(os.lstat, map(_place, (path, first)))):
            different.append(path)
    # After the files, so that nothing is written through one.
    for path, target in index["links"]:
        if not is_inside(os.path.join(os.path.dirname(path), target)):
            raise ValueError(f"it has a link that leaves the workspace: {path[:200]!r}")
        with suppress(FileExistsError):
            os.symlink(target, _place(path))
        if not os.path.islink(_place(path)) or not _leads_to(_place(path), target):
            different.append(path)
    _link_interpreters(index.get("interpreter_links", ()))
    environments.move(created, index["workspace"])
    facts = zip(index["folders"], index.get("folder_modes_and_times", ()), strict=False)
    for path, (mode, modified) in reversed(list(facts)):
        if path in made:
            _set_mode_and_time(_place(path), mode & 0o1777, modified)
    return different


def _link_interpreters(links: list[tuple[str, str]]) -> None:
    """One may lead through another, so all are made before any is checked."""
    made = []
    for path, target in links:
        with suppress(FileExistsError):
            os.symlink(target, _place(path))
            made.append(path)
    for path in [path for path in made if not environments.is_interpreter_link(path)]:
        os.unlink(_place(path))


def missing_interpreters(index: dict[str, Any]) -> dict[str, str]:
    """After `restore`: the reason for each link that it has left out."""
    return {
        f"<{path[:200]}>": f"this machine has no interpreter at {target[:200]!r}"
        for path, target in index.get("interpreter_links", ())
        if not os.path.lexists(_place(path))
    }


def _leads_to(link: str, target: str) -> bool:
    return os.path.realpath(link) == os.path.realpath(os.path.join(os.path.dirname(link), target))


def _set_mode_and_time(place: str, mode: int, modified: int) -> None:
    with suppress(OSError):  # Not every file system has them.
        if stat.S_IMODE(os.lstat(place).st_mode) != mode:
            os.chmod(place, mode)
        os.utime(place, ns=(modified, modified))


def _create(place: str, size: int, mode: int, modified: int) -> Receiver[None]:
    unfinished = _unfinished(place)
    with suppress(FileNotFoundError):
        os.unlink(unfinished)
    try:
        with open(unfinished, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            yield from receive(size, file.write)
            if not os.path.samestat(os.fstat(file.fileno()), os.lstat(unfinished)):
                raise OSError("another session is being loaded into this workspace")
        _set_mode_and_time(unfinished, mode, modified)
        os.rename(unfinished, place)
    except OSError:
        with suppress(OSError):
            os.unlink(unfinished)
        raise


def _compare(place: str, size: int) -> Receiver[bool]:
    status = os.lstat(place)
    if not stat.S_ISREG(status.st_mode) or status.st_size != size or not os.access(place, os.R_OK):
        yield from receive(size, len)
        return False
    matches: set[bool] = set()
    with open(place, "rb") as file:
        yield from receive(size, lambda block: matches.add(file.read(len(block)) == bytes(block)))
    return False not in matches
