"""Keeps ordinary work going where it would trip over confinement. None of this is a boundary."""

from __future__ import annotations

import os
import sys

from stepbox._guest.hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# What system(3) returns when it cannot start the shell: glibc's answer, and musl's.
_NO_SHELL = (127 << 8, -1)


def install(confined: bool, has_processes: bool) -> None:
    """Runs in the template, before its preloads."""
    when_imported("matplotlib", _skip_font_cache)
    when_imported("numba.core.caching", _skip_numba_cache_for_steps)
    if has_processes:
        from stepbox._guest.compat import processes

        processes.install(confined)
        when_imported("multiprocessing.context", _default_to_fork)
    if not confined:
        return
    _adapt_to_confinement()
    if not has_processes:
        # Otherwise joblib counts on having processes.
        os.environ.setdefault("JOBLIB_MULTIPROCESSING", "0")
        when_imported("multiprocessing.resource_tracker", _track_no_resources)
        _make_system_raise()


def install_in_child() -> None:
    """Runs in each interpreter that confined code starts."""
    when_imported("multiprocessing.context", _default_to_fork)
    _adapt_to_confinement()


def _adapt_to_confinement() -> None:
    for name in ("_duckdb", "duckdb"):
        when_imported(name, _size_duckdb_without_proc)
    for loky in ("loky", "joblib.externals.loky"):
        when_imported(loky + ".process_executor", _run_loky_without_proc)
    when_imported("ctypes.util", _find_libraries_without_programs)
    when_imported("getpass", _name_user_without_passwd)
    when_imported("multiprocessing.heap", _keep_arenas_out_of_dev_shm)
    when_imported("threadpoolctl", _list_libraries_without_proc)
    when_imported("traceback", _describe_imports_without_listing)
    when_imported("urllib3.util.connection", _detect_ipv6_without_bind)


def truncate_by_descriptor() -> None:
    """Where Landlock cannot guard truncate(2), seccomp refuses it. Opening the file is guarded."""
    plain_truncate = os.truncate

    def truncate(path: Any, length: int) -> None:
        if isinstance(path, int):
            return plain_truncate(path, length)
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            return plain_truncate(descriptor, length)
        finally:
            os.close(descriptor)

    _replace_in_os(truncate)
    os.supports_fd.add(truncate)


def _replace_in_os(function: Any) -> None:
    name = function.__name__
    function.__doc__ = getattr(os, name).__doc__
    function.__module__, function.__qualname__ = "os", name
    setattr(os, name, function)


def _skip_font_cache(matplotlib: Any) -> None:
    if "MPLCONFIGDIR" not in os.environ:
        from stepbox._guest.compat import fonts

        fonts.install(matplotlib)


def _skip_numba_cache_for_steps(caching: Any) -> None:
    """cache=True fails for a function with no file, and no later process could use its cache."""
    from stepbox._guest.step.sources import is_step

    def new(kind: type, py_func: Any = None, *others: Any, **options: Any) -> Any:
        is_from_step = hasattr(py_func, "__code__") and is_step(py_func.__code__.co_filename)
        return caching.NullCache() if is_from_step else object.__new__(kind)

    caching.Cache.__new__ = staticmethod(new)


def _find_libraries_without_programs(util: Any) -> None:
    from stepbox._guest.compat import shared_libraries

    shared_libraries.install(util)


def _make_system_raise() -> None:
    """A status that nobody looks at would make the refusal silent."""
    plain_system = os.system

    def system(command: Any) -> int:
        status = plain_system(command)
        if status in _NO_SHELL:  # A command can end so too. Starting a shell raises, or else not.
            os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", ""], {}), 0)
        return status

    _replace_in_os(system)


def _name_user_without_passwd(getpass: Any) -> None:
    """Libraries name their cache folders after the user, and /etc/passwd is not granted."""
    plain_getuser = getpass.getuser

    def getuser() -> Any:
        try:
            return plain_getuser()
        except (KeyError, OSError):
            return "sandbox"

    getpass.getuser = getuser


def _keep_arenas_out_of_dev_shm(heap: Any) -> None:
    """Value and Array open files there themselves, and not through libc's shm_open."""
    heap.Arena._dir_candidates = []


def _default_to_fork(context: Any) -> None:
    """From 3.14 the default needs a listening socket, and could not see a step's functions."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def _run_loky_without_proc(executor: Any) -> None:
    """joblib's workers read their size from /proc, and are found there to be killed."""

    def kill(process: Any, *others: Any, **options: Any) -> None:
        process.terminate()
        process.join()

    executor._USE_PSUTIL = False
    executor.kill_process_tree = kill


def _track_no_resources(tracker: Any) -> None:
    """The tracker is a process, which removes what is left in /dev/shm. Nothing is put there."""
    tracker.register = tracker.unregister = lambda name, kind: None


def _list_libraries_without_proc(threadpoolctl: Any) -> None:
    """scikit-learn lists its libraries by /proc/self/maps, and no grant follows a rollback."""
    controller = getattr(threadpoolctl, "ThreadpoolController", None)
    portable = getattr(controller, "_find_libraries_with_dl_iterate_phdr", None)
    if controller is not None and portable is not None:
        controller._find_libraries_with_linux = portable


def _size_duckdb_without_proc(duckdb: Any) -> None:
    """duckdb fails if it cannot read /proc/self/cgroup, which it skips when Slurm gives sizes.

    Told of the memory limit, it spills to disk instead of being stopped.
    """
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    worker = sys.modules.get("stepbox._worker")  # A child interpreter has none.
    megabytes = min((worker and worker.memory_limit()) or machine, machine) // 10**6
    threads = os.environ.get("RAYON_NUM_THREADS", "1")  # As for the other native pools.
    for name, size in (("SLURM_CPUS_ON_NODE", threads), ("SLURM_MEM_PER_NODE", megabytes)):
        if name not in os.environ:
            os.putenv(name, str(size))  # For native code alone.


def _describe_imports_without_listing(traceback: Any) -> None:
    """For a missing module, Python 3.15 lists all of sys.path, where a project's folder may be."""
    plain_find = getattr(traceback, "_find_incompatible_extension_module", None)
    if plain_find is None:
        return

    def find(name: str) -> Any:
        try:
            return plain_find(name)
        except PermissionError:
            return None

    traceback._find_incompatible_extension_module = find


def _detect_ipv6_without_bind(connection: Any) -> None:
    """urllib3 takes the refusal of bind to mean that there is no IPv6."""
    import socket

    try:
        socket.socket(socket.AF_INET6).close()
    except OSError:
        return
    connection.HAS_IPV6 = True
