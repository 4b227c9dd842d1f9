"""Code that gives a session each kind of glibc lock."""

# name: (its type, how its attributes are set, how it is taken)
LOCKS = {
    "plain": ("mutex", "settype", 0, "lock"),
    "recursive": ("mutex", "settype", 1, "lock"),
    "error-checking": ("mutex", "settype", 2, "lock"),
    "robust": ("mutex", "setrobust", 1, "lock"),
    "priority-inheriting": ("mutex", "setprotocol", 1, "lock"),
    "write": ("rwlock", "setpshared", 0, "wrlock"),
}

MAKE_LOCK = f"""
import ctypes, functools
libc = ctypes.CDLL(None)
class NativeLock:
    def __init__(self, name):
        kind, setting, value, take = {LOCKS}[name]
        attributes, self.memory = (ctypes.c_uint64 * 8)(), (ctypes.c_uint64 * 8)()
        assert getattr(libc, f"pthread_{{kind}}attr_{{setting}}")(attributes, value) == 0
        assert getattr(libc, f"pthread_{{kind}}_init")(self.memory, attributes) == 0
        self.take, self.attempt, self.give = (
            functools.partial(getattr(libc, f"pthread_{{kind}}_{{call}}"), self.memory)
            for call in (take, "try" + take, "unlock")
        )
"""
