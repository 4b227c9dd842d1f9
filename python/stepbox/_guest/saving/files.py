"""The workspace's files, into a saved session."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from typing import Any

from stepbox._guest import startup
from stepbox._guest.saving.environments import is_interpreter_link

_BLOCK = 1 << 20
_ENTRY_SIZE = 4096
_NO_LINK = os.O_NOFOLLOW | os.O_NONBLOCK
# Python's own cache, the shim's shared memory, and what a save or a load has not finished.
_NOT_CONTENT = re.compile(r"__pycache__|\.shm\..*|\.stepbox-[0-9a-f-]+\.tmp", re.DOTALL)


class FileChanged(OSError):
    """The host knows this class by its name. The message is the path."""


def is_inside(path: str) -> bool:
    root = os.path.realpath(startup.workspace)
    return os.path.commonpath([root, os.path.realpath(os.path.join(root, path))]) == root


def portable_path(path: str) -> str:
    """Relative to the workspace if it is in there, since the workspace may move."""
    for root in (startup.workspace, os.path.realpath(startup.workspace)):
        if f"{path}/".startswith(f"{root}/"):
            return os.path.relpath(path, root)
    return path


def _link_target(path: str) -> str:
    """As it is spelled, unless that depends on where the workspace is."""
    place, folder = os.path.join(startup.workspace, path), os.path.dirname(path)
    target = os.readlink(place)
    if os.path.normpath(os.path.join(folder, target)).split("/")[0] not in ("", ".."):
        return target
    return os.path.relpath(os.path.realpath(place), os.path.realpath(os.path.dirname(place)))


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _on_disk(status: os.stat_result, names: int = 1) -> int:
    blocks = max(-(-status.st_size // _ENTRY_SIZE), 1) + names - 1
    return blocks * _ENTRY_SIZE


class Survey:
    """The workspace's folders, files and links. `room` is the most that the files may take."""

    def __init__(self, room: int | None, skipped: list[str]) -> None:
        self.lost: dict[str, str] = {}
        """The reason for each thing that is left out."""
        self.changed: list[str] = []
        """The files that somebody wrote to before `contents` was through with them."""
        self._folders: dict[str, os.stat_result] = {}
        self._links: list[tuple[str, str]] = []
        self._interpreter_links: list[tuple[str, str]] = []
        # By inode, a file's status and all its paths.
        inodes: dict[tuple[int, int], tuple[os.stat_result, list[str]]] = {}
        for path, status in self._walk(set(skipped)):
            inodes.setdefault((status.st_dev, status.st_ino), (status, []))[1].append(path)
        self._files = sorted(inodes.values(), key=lambda file: (file[0].st_size, file[1]))
        if room is not None:
            self._shrink_to(room)
        self.size = sum(status.st_size for status, _ in self._files)

    def _shrink_to(self, room: int) -> None:
        """The largest files go first. Sizes count as they will against the limit, in blocks."""
        total = sum(map(_on_disk, self._folders.values())) + len(self._links) * _ENTRY_SIZE
        total += sum(_on_disk(status, len(paths)) for status, paths in self._files)
        while total > room:
            if self._files:
                status, paths = self._files.pop()
                total -= _on_disk(status, len(paths))
            elif self._links:
                total, paths = total - _ENTRY_SIZE, [self._links.pop()[0]]
            else:
                path, status = self._folders.popitem()
                total, paths = total - _on_disk(status), [path]
            self.lost |= dict.fromkeys(paths, "with it, the files would be larger than Limits.disk")

    def _walk(self, skipped: set[str]) -> Iterator[tuple[str, os.stat_result]]:
        folders = [""]
        for folder in folders:
            try:
                names = sorted(os.listdir(os.path.join(startup.workspace, folder)))
            except OSError as fault:
                names, self.lost[folder or "."] = [], str(fault.strerror)
            for name in names:
                place = os.path.join(startup.workspace, path := os.path.join(folder, name))
                if _NOT_CONTENT.fullmatch(name) or path in skipped:
                    continue
                try:
                    status = os.lstat(place)
                except OSError as fault:
                    self.lost[path] = str(fault.strerror)
                    continue
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)
                    self._folders[path] = status
                elif stat.S_ISLNK(status.st_mode) and is_inside(path):
                    self._links.append((path, _link_target(path)))
                elif stat.S_ISLNK(status.st_mode) and is_interpreter_link(path):
                    self._interpreter_links.append((path, os.readlink(place)))
                elif not stat.S_ISREG(status.st_mode):
                    self.lost[path] = "it is a special file, or a link that leaves the workspace"
                elif not os.access(place, os.R_OK):
                    self.lost[path] = "it cannot be read"
                else:
                    yield path, status

    def index(self) -> dict[str, Any]:
        return {
            "folders": list(self._folders),
            "folder_modes_and_times": [
                (status.st_mode & 0o1777, status.st_mtime_ns) for status in self._folders.values()
            ],
            "files": [
                (paths[0], status.st_size, status.st_mode & 0o777, status.st_mtime_ns)
                for status, paths in self._files
            ],
            "hard_links": [(path, paths[0]) for _, paths in self._files for path in paths[1:]],
            "links": self._links,
            "interpreter_links": self._interpreter_links,
        }

    def contents(self) -> Iterator[bytes]:
        for status, (path, *_) in self._files:
            try:
                descriptor = os.open(os.path.join(startup.workspace, path), os.O_RDONLY | _NO_LINK)
            except OSError:
                raise FileChanged(path) from None
            try:
                size = status.st_size
                while size:
                    if not (block := os.read(descriptor, min(size, _BLOCK))):
                        raise FileChanged(path)
                    size -= len(block)
                    yield block
                if _version(os.fstat(descriptor)) != _version(status):
                    self.changed.append(path)
            finally:
                os.close(descriptor)
