"""What the kernel gives stepbox, and for the rest, what is lost and which setting would give it."""

import ctypes
import errno
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stepbox import Policy, Pool, Protection, SandboxError

_LANDLOCK_CREATE_RULESET, _ASK_FOR_ABI = 444, 1
# Each with the value that refuses an ordinary user a namespace, and one that does not.
_NAMESPACE_SYSCTLS = (
    ("user.max_user_namespaces", "0", "15000"),
    ("user.max_mnt_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
)
_WITHOUT_GATE = "rollback, checkpoints, fork(), Limits.threads, processes and lists of hosts"


class Mechanism(NamedTuple):
    name: str
    is_given: bool
    lost: str = ""
    setting: str = ""


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text().strip()
    return ""


def _error_of(*call: int) -> int:
    result = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, call))
    return ctypes.get_errno() if result < 0 else 0


def _or_profile(setting: str, calls: str, flags: str = "") -> str:
    """A filter can fail a call with any error, so its presence is all that can be known."""
    if "\nSeccomp:\t2" not in _read("/proc/self/status"):
        return setting
    return (
        f"{setting} This process is also under a seccomp filter, which must allow {calls}. In "
        f"Docker, pass --security-opt seccomp=FILE with such a profile{flags}."
    )


def _landlock(has_namespaces: bool) -> Mechanism:
    error = _error_of(_LANDLOCK_CREATE_RULESET, 0, 0, _ASK_FOR_ABI)
    if not error:
        return Mechanism("Landlock", True)
    setting = "Use Linux 5.13 or later (RHEL 9.6), built with CONFIG_SECURITY_LANDLOCK."
    if error == errno.EOPNOTSUPP:
        booted = [word[4:] for word in _read("/proc/cmdline").split() if word.startswith("lsm=")]
        others = _read("/sys/kernel/security/lsm") or "".join(booted[-1:])
        setting = f"Boot with lsm=landlock,{others or 'OTHERS, as in /sys/kernel/security/lsm'}."
    lost = "/proc in the sandbox" if has_namespaces else "the confinement of files"
    return Mechanism("Landlock", False, lost, _or_profile(setting, "the landlock_* calls"))


def _namespaces(is_given: bool, has_landlock: bool) -> Mechanism:
    if is_given:
        return Mechanism("namespaces", True)
    changes = [
        f"{name}={wanted}"
        for name, refusing, wanted in _NAMESPACE_SYSCTLS
        if _read("/proc/sys/" + name.replace(".", "/")) == refusing
    ]
    setting = f"Run sysctl -w {' '.join(changes)}."
    if not changes:
        setting = _or_profile(
            "They need Linux 5.14 or later with CONFIG_USER_NS, outside a chroot.",
            "unshare, mount, mount_setattr and chroot",
            ", and --security-opt apparmor=unconfined",
        )
    lost = "a shell's own /tmp" if has_landlock else "the confinement of files"
    return Mechanism("namespaces", False, lost, setting)


def _gives_own_tmp() -> bool:
    with (
        suppress(SandboxError),
        Pool(policy=Policy(confinement="best_effort", shell=True), spare=0) as pool,
        pool.session() as session,
    ):
        return session.protections["tmp"].active
    return False


def examine(claims: Mapping[str, Protection]) -> list[Mechanism]:
    """`claims` are those of a session. A mechanism that could not be of use here is left out."""
    from stepbox._engine import local  # Not above, since a client's installation has no engine.

    has_seccomp, has_gate = claims["syscalls"].active, claims["gate"].active
    has_pidfds = local.has_pidfds()
    landlock = _landlock(claims["files"].active)
    found = [landlock]
    if not landlock.is_given and has_seccomp:
        found.append(_namespaces(claims["files"].active, has_landlock=False))
    elif has_gate:
        found.append(_namespaces(_gives_own_tmp(), has_landlock=True))
    lacks = {
        "seccomp": (
            has_seccomp,
            "every protection but that of privileges",
            _or_profile("Use a kernel built with CONFIG_SECCOMP_FILTER.", "seccomp"),
        ),
        "pidfd": (
            has_pidfds,
            _WITHOUT_GATE,
            _or_profile("Use Linux 5.4 or later, outside gVisor.", "the pidfd_* calls"),
        ),
    }
    if has_seccomp and has_pidfds:
        lacks["listener"] = (
            has_gate,
            _WITHOUT_GATE,
            "Run outside any sandbox that holds the seccomp listener."
            + " On WSL2, set networkingMode=nat in .wslconfig." * ("WSL" in os.uname().release),
        )
    for name, (is_given, lost, setting) in lacks.items():
        found.append(Mechanism(name, True) if is_given else Mechanism(name, False, lost, setting))
    return found
