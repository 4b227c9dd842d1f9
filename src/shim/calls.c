// Stands in front of the libc calls that confinement can make fail, and reports each failure to the
// worker. An exception alone does not say which call failed, or whether any did.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): libc dictates the name.
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "shim/hosts.h"
#include "shim/next.h"
#include "shim/programs.h"
#include "wire/socket_label.h"

EXPORTED FailureListener stepbox_failure_listener;

void report_failure(const struct FailedCall* call, int error) {
  const int saved = errno;
  (stepbox_failure_listener != NULL ? stepbox_failure_listener : note_refusal)(call, error);
  errno = saved;
}

// Both architectures pass six integers or pointers in registers, whatever the prototype.
typedef long (*Function)(long, long, long, long, long, long);

void* find_in_libc(const char* name) {
#ifdef __GLIBC__  // Before glibc 2.36, dlsym gives the oldest version, which behaves otherwise.
  const char* version = strstr(name, "spawn")               ? "GLIBC_2.15"
                        : strstr(name, "affinity")          ? "GLIBC_2.3.4"
                        : strcmp(name, "pthread_kill") == 0 ? "GLIBC_2.34"
                                                            : NULL;
  void* const current = version != NULL ? dlvsym(RTLD_NEXT, name, version) : NULL;
  if (current != NULL) return current;
#endif
  return dlsym(RTLD_NEXT, name);
}

// Each gives the error that a result stands for, or 0.
static int status(long result) { return (int)result == -1 ? errno : 0; }
static int pointer(long result) { return result == 0 ? errno : 0; }
static int number(long result) { return (int)result; }
// A signal can interrupt the wait at the gate, although the kernel's own call never fails so: dash
// says "Cannot fork" when a pipeline's stage ends. Nothing was done, so the call is made again.
static int gated(long result) { return status(result); }

static const char* opening(long flags) {
  return (flags & (O_ACCMODE | O_TRUNC | O_CREAT)) == O_RDONLY ? "read" : "write";
}
static const char* opening_stream(long mode) {
  return strpbrk((const char*)mode, "wa+") == NULL ? "read" : "write";
}
static const char* making_socket(int family, int type, int protocol) {
  if (family != AF_INET && family != AF_INET6) return "socket";
  type &= ~(SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (type == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP)) return "tcp";
  return type == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP) ? "udp" : "socket";
}

// Servers make a UDP socket only to learn their address, and count on getting one. In a shell
// without the network they get one that is refused when it is used.
static long socket_instead(int family, int type, int protocol) {
  if (strcmp(making_socket(family, type, protocol), "udp") == 0 && has_shell()) {
    return syscall(SYS_socket, AF_UNIX, SOCK_STREAM | (type & (SOCK_CLOEXEC | SOCK_NONBLOCK)), 0);
  }
  return -1;
}

// The limit that stops core dumps cannot be changed. Sanitizers and `ulimit -c 0` only want none.
static long core_limit_instead(int resource, const struct rlimit* limit) {
  return resource == RLIMIT_CORE && limit->rlim_cur == 0 ? 0 : -1;
}

// clang-format off
// `instead` is the result of a call that has failed with `refusal`.
#define WRAP_OR(name, error_of, refusal, instead, action, ...)                            \
  FIND_IN_LIBC(name)                                                                      \
  EXPORTED long wrap_##name(long, long, long, long, long, long) __asm__(#name);           \
  long wrap_##name(long a, long b, long c, long d, long e, long f) {                      \
    if (libc_##name == NULL) find_##name();                                               \
    for (;;) {                                                                            \
      const Function call = (Function)libc_##name;                                        \
      long result = call ? call(a, b, c, d, e, f) : (errno = ENOSYS, -1);                 \
      if ((refusal) != 0 && error_of(result) == (refusal)) result = (long)(instead);      \
      const int error = error_of(result);                                                 \
      if (error == EINTR && (error_of) == gated) continue;                                \
      if (error != 0) report_failure(&(struct FailedCall){action, {__VA_ARGS__}}, error); \
      return result;                                                                      \
    }                                                                                     \
  }
#define WRAP(name, error_of, action, ...) WRAP_OR(name, error_of, 0, 0, action, __VA_ARGS__)
#define WRAP_OPEN(name, start, path, flags)                                               \
  WRAP_OR(name, status, EACCES, open_in_proc(start, (const char*)(path), flags),          \
          opening(flags), AT(start, path))
#define WRAP_FOPEN(name)                                                                  \
  WRAP_OR(name, pointer, EACCES, open_stream_in_proc((const char*)a, (const char*)b),     \
          opening_stream(b), PATH(a))
#define AT(start, path) {(int)(start), (const char*)(path)}
#define PATH(path) AT(AT_FDCWD, path)
#define NO_FILE {0}

WRAP_OPEN(open, AT_FDCWD, a, b)
WRAP_OPEN(open64, AT_FDCWD, a, b)
WRAP_OPEN(openat, a, b, c)
WRAP_OPEN(openat64, a, b, c)
WRAP_OPEN(__open_2, AT_FDCWD, a, b)
WRAP_OPEN(__open64_2, AT_FDCWD, a, b)
WRAP_OPEN(__openat_2, a, b, c)
WRAP_FOPEN(fopen)
WRAP_FOPEN(fopen64)
WRAP_OR(opendir, pointer, EACCES, open_folder_in_proc((const char*)a), "read", PATH(a))
WRAP(posix_openpt, status, "terminal", NO_FILE)
WRAP(openpty, status, "terminal", NO_FILE)
WRAP(forkpty, status, "terminal", NO_FILE)
WRAP(truncate64, status, "write", PATH(a))
WRAP(mkdir, status, "entry", PATH(a))
WRAP(mkdirat, status, "entry", AT(a, b))
WRAP(mkfifo, status, "entry", PATH(a))
WRAP(rmdir, status, "entry", PATH(a))
WRAP(unlink, status, "entry", PATH(a))
WRAP(unlinkat, status, "entry", AT(a, b))
WRAP(symlink, status, "entry", PATH(b))
WRAP(rename, status, "entry", PATH(a), PATH(b))
WRAP(renameat, status, "entry", AT(a, b), AT(c, d))
WRAP(link, status, "entry", PATH(b), PATH(a))
WRAP(linkat, status, "entry", AT(c, d), AT(a, b))
WRAP(chmod, gated, "metadata", PATH(a))
WRAP(fchmod, gated, "metadata", AT(a, ""))
WRAP(fchmodat, gated, "metadata", AT(a, b))
WRAP(futimens, gated, "metadata", AT(a, ""))
WRAP(utimensat, gated, "metadata", AT(a, b))
WRAP(chown, status, "owner", PATH(a))
WRAP(lchown, status, "owner", PATH(a))
WRAP(fchown, status, "owner", AT(a, ""))

WRAP_OR(socket, gated, EPERM, socket_instead(a, b, c), making_socket(a, b, c), NO_FILE)

WRAP(fork, gated, "start", NO_FILE)
WRAP(execv, status, "start", PATH(a))
WRAP(execve, status, "start", PATH(a))
WRAP(posix_spawn, number, "start", PATH(b))
WRAP(posix_spawnp, number, "start", NO_FILE)
WRAP(setsid, gated, NULL, NO_FILE)
WRAP(kill, gated, "signal", NO_FILE)
WRAP(killpg, gated, "signal", NO_FILE)
WRAP(prlimit64, status, (int)a != 0 ? "signal" : NULL, NO_FILE)
WRAP_OR(setrlimit, status, EPERM, core_limit_instead(a, (struct rlimit*)b), NULL, NO_FILE)
WRAP(setpriority, status, (int)b != 0 ? "signal" : NULL, NO_FILE)
WRAP(memfd_create, status, "call", NO_FILE)
WRAP(splice, status, "call", NO_FILE)
WRAP(inotify_init, status, "watch", NO_FILE)
WRAP(inotify_init1, status, "watch", NO_FILE)
WRAP(chroot, status, "privilege", NO_FILE)
WRAP(unshare, status, "privilege", NO_FILE)
// clang-format on

FIND_IN_LIBC(socketpair)
EXPORTED int socketpair(int family, int type, int protocol, int ends[2]) {
  if (LIBC(socketpair)(family, type, protocol, ends) != 0) {
    report_failure(&(struct FailedCall){.action = "socket"}, errno);
    return -1;
  }
  for (int side = 0; side < 2; ++side) {
    struct stat peer = {0};
    fstat(ends[1 - side], &peer);
    setsockopt(ends[side], SOL_SOCKET, STEPBOX_PEER_LABEL, &peer.st_ino, sizeof peer.st_ino);
  }
  return 0;
}
