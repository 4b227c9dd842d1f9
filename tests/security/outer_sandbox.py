"""outer_sandbox.py RULES ARGUMENTS...: runs Python on a kernel that lacks something.

RULES is JSON, from system calls to the errno that they get. With 0 a call succeeds and does
nothing. The name "listener" holds the filter chain's one listener instead.
"""

import ctypes
import json
import os
import platform
import struct
import sys

NAMES = ("seccomp", "capset", "unshare", "kcmp", "mount", "socket", "mkdirat", "chroot")
NATIVE = {
    "x86_64": (317, 126, 272, 312, 165, 41, 258, 161),
    "aarch64": (277, 91, 97, 272, 40, 198, 34, 51),
}
NUMBERS = dict(zip(NAMES, NATIVE[platform.machine()], strict=True)) | {
    "pidfd_send_signal": 424,
    "pidfd_open": 434,
    "clone3": 435,
    "close_range": 436,
    "pidfd_getfd": 438,
    "process_madvise": 440,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ERRNO, ALLOW = 0x50000, 0x7FFF0000
NO_NEW_PRIVS, SET_FILTER, NEW_LISTENER = 38, 1, 8


def impose(rules):
    flags = NEW_LISTENER if rules.pop("listener", False) else 0
    program = [(LOAD, 0, 0, 0)]
    for name, error in rules.items():
        program += [(JUMP_IF_EQUAL, 0, 1, NUMBERS[name]), (RETURN, 0, 0, ERRNO | error)]
    program.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    assert libc.prctl(NO_NEW_PRIVS, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
    listener = libc.syscall(*map(ctypes.c_long, (NUMBERS["seccomp"], SET_FILTER, flags)), header)
    assert listener >= 0
    if flags:
        os.set_inheritable(listener, True)


if __name__ == "__main__":
    impose(json.loads(sys.argv[1]))
    os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
