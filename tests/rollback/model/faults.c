// Preloaded into a host. Makes the engine's calls on files and descriptors fail, from a chosen one
// on, as SQLite's tests do with its I/O.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): libc dictates the name.
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>

static atomic_long calls_left;
static atomic_int lasting_error;
static int persists;
static const char* first_failure;

// The `call`th call from now fails, or none if that is 0. If `is_persistent`, so do all after it
// that can fail in the same way: for lack of descriptors, for lack of room, or by a fault of the
// disk.
void fail_from(long call, int is_persistent) {
  persists = is_persistent;
  lasting_error = 0;
  if (call > 0) first_failure = NULL;
  calls_left = call;
}

// Null if that call has not come.
const char* failed_call(void) { return first_failure; }

static int must_fail(const char* name, int error, const void* caller) {
  Dl_info library;
  if ((calls_left <= 0 && lasting_error != error) || dladdr(caller, &library) == 0 ||
      strstr(library.dli_fname, "/_core.") == NULL) {
    return 0;
  }
  if (lasting_error == error) return 1;
  if (--calls_left != 0) return 0;
  first_failure = name;
  if (persists) lasting_error = error;
  return 1;
}

typedef long (*Call)(long, long, long, long, long, long);

// clang-format off
#define FAILING(name, applies, failed, error)                                     \
  long failing_##name(long, long, long, long, long, long) __asm__(#name);         \
  long failing_##name(long a, long b, long c, long d, long e, long f) {           \
    static Call next;                                                             \
    if (next == NULL) next = (Call)dlsym(RTLD_NEXT, #name);                       \
    if (!(applies) || !must_fail(#name, error, __builtin_return_address(0))) {    \
      return next(a, b, c, d, e, f);                                              \
    }                                                                             \
    errno = error;                                                                \
    return failed;                                                                \
  }

FAILING(open, 1, -1, EMFILE)
FAILING(openat, 1, -1, EMFILE)
FAILING(fopen, 1, 0, EMFILE)
FAILING(opendir, 1, 0, EMFILE)
FAILING(fcntl, (int)b == 1030, -1, EMFILE)  // F_DUPFD_CLOEXEC
FAILING(socketpair, 1, -1, EMFILE)
FAILING(pipe2, 1, -1, EMFILE)
FAILING(memfd_create, 1, -1, EMFILE)
FAILING(inotify_init1, 1, -1, EMFILE)
FAILING(syscall, a == SYS_getdents64 || a == SYS_pidfd_open, -1, a == SYS_pidfd_open ? EMFILE : EIO)

FAILING(pwrite, 1, -1, ENOSPC)
FAILING(fallocate, 1, -1, ENOSPC)
FAILING(mkdirat, 1, -1, ENOSPC)
FAILING(mkdtemp, 1, 0, ENOSPC)
FAILING(mknodat, 1, -1, ENOSPC)
FAILING(symlinkat, 1, -1, ENOSPC)
FAILING(linkat, 1, -1, ENOSPC)
FAILING(renameat, 1, -1, ENOSPC)
FAILING(inotify_add_watch, 1, -1, ENOSPC)
FAILING(epoll_ctl, (int)b == 1, -1, ENOSPC)  // EPOLL_CTL_ADD

FAILING(pread, 1, -1, EIO)
FAILING(statx, 1, -1, EIO)
FAILING(fstatfs, 1, -1, EIO)
FAILING(readlinkat, 1, -1, EIO)
FAILING(lseek, 1, -1, EIO)
FAILING(ftruncate, 1, -1, EIO)
FAILING(unlink, 1, -1, EIO)
FAILING(unlinkat, 1, -1, EIO)
FAILING(chmod, 1, -1, EIO)
FAILING(fchownat, 1, -1, EIO)
FAILING(utimensat, 1, -1, EIO)
FAILING(tee, 1, -1, ENOMEM)
// clang-format on
