"""What the template does once, and what each new worker does before its first step."""

from __future__ import annotations

import builtins
import gc
import os
import sys

from stepbox._guest import warning_places  # noqa: F401 (it installs itself)
from stepbox._guest.compat import seeds
from stepbox._guest.compat.versions import MAIN_HAS_ANNOTATIONS
from stepbox._guest.grants import library_paths

# What most steps import, and what describing an error, saving and loading need. A pool's first
# session may start without them, so none may change how the code runs.
_COMMON = (
    "collections copy dataclasses datetime functools heapq itertools json math random re string "
    "typing stepbox._guest.step.errors stepbox._guest.saving.dumping stepbox._guest.saving.loading"
)

# The script's module must outlive its place in sys.modules.
_boot = sys.modules["__main__"]


class Confinement:
    """The policy, and what the kernel really enforces of it. The template fills this in."""

    protections: tuple[str, ...] = ()  # The names of those that are active.
    landlock_abi = 0
    hides_files = False  # In Landlock's place, a root folder of its own holds only the grants.
    network = has_host_list = processes = shell = False


confinement = Confinement()
# The paths of Policy.read and Policy.write, and whether each may be written.
granted: dict[str, bool] = {}
default_grants: list[str] = []
workspace = ""
# Those that the code may change without a grant, the workspace among them.
own_folders: list[str] = []
# Those of them that are a shell's: its home, and then its temporary folders.
shell_folders: list[str] = []
# As they were before any code ran. A saved session keeps what differs.
first_environment: dict[bytes, bytes] = {}
first_search_path: list[str] = []


def make_namespace() -> dict[str, object]:
    for name in [*os.environ.get("STEPBOX_UNSET", "").split(), "STEPBOX_UNSET"]:
        os.environ.pop(name, None)
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__dict__["__builtins__"] = builtins
    if MAIN_HAS_ANNOTATIONS:
        main.__annotations__ = {}
    return main.__dict__


def preload(name: str) -> str:
    """Import a module for all sessions. Returns why it cannot be done, or nothing."""
    try:
        seeds.import_noting_generators(name)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"
    threading = sys.modules.get("threading")
    if threading is not None and threading.active_count() > 1:
        return "it starts a thread, which sessions would not get. Let the code import it instead"
    return ""


def readable_paths(network: bool, has_host_list: bool, processes: bool, shell: bool) -> list[str]:
    terms = {"processes": processes, "shell": shell}
    vars(confinement).update(terms, network=network, has_host_list=has_host_list)
    default_grants[:] = library_paths(network=network or has_host_list, **terms)
    gc.freeze()
    return default_grants


def note_protections(active: list[str], landlock_abi: int, hides_files: bool) -> None:
    confinement.protections, confinement.landlock_abi = tuple(active), landlock_abi
    confinement.hides_files = hides_files


def lost_library() -> str:
    """Why imports would fail now that the template has given up its privileges, or nothing."""
    for folder in (os.path.dirname(os.__file__), os.path.dirname(__file__), *sys.path):
        try:
            os.stat(os.path.join(folder, "."))
        except PermissionError:
            if os.geteuid() == 0:
                return (
                    f"root can reach {folder} only by overriding its owner's permissions, which "
                    "confined code may not do. Run as that owner, or install Python and its "
                    "packages where root needs no override"
                )
        except OSError:
            continue
    return ""


def warm_up() -> None:
    for name in _COMMON.split():
        __import__(name)
    # Workers then share these objects' pages: no collection writes to them.
    gc.freeze()


def preload_judge() -> None:
    """What holds for `_COMMON` holds for these. Both sides of a test inherit what they set up."""
    from contextlib import suppress

    with suppress(Exception):  # The session that needs the module then reports the fault.
        for name in ("isolated", "solution", "solution_link"):
            __import__(f"stepbox._guest.judging.{name}")
    gc.freeze()


def note_grant(path: str, writable: bool) -> None:
    granted[path] = writable


def enter_workspace(path: str, run: str = "", home: str = "", temporary: str = "") -> None:
    """`run` is for the shim's files, with processes. The other two folders are a shell's."""
    global workspace
    workspace = path
    shell_folders[:] = filter(None, (home, temporary, "/var/tmp" * (temporary == "/tmp")))
    own_folders[:] = filter(None, (path, run, *shell_folders))
    for name, folder in (("HOME", home), ("TMPDIR", temporary)):
        if name not in os.environ:
            os.environ[name] = folder or path
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None  # type: ignore[attr-defined]
    # Last, so that a file named random.py cannot break the libraries.
    sys.path.append(path)
    if confinement.processes:
        from stepbox._guest.compat import processes

        processes.enter_workspace(home or path, run)
        if home:
            processes.set_up_shell(home)
    if confinement.protections:  # Where the shim keeps semaphores and shared memory.
        set_variable = os.environ.__setitem__ if confinement.processes else os.putenv
        set_variable("STEPBOX_SHARED_MEMORY", run if home else path)
    first_environment.update(vars(os.environ)["_data"])
    first_search_path[:] = sys.path
