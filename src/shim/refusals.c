// A program that the code has started tells the worker what was last refused it, but only if it
// then fails. Most programs try things that they can do without.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/next.h"
#include "shim/programs.h"
#include "sys/absolute_path.h"

enum { kMostRefusals = 16, kLongestRefusedPath = 492 };

// As _guest/advice/children.py reads it.
static struct Refusal {
  int32_t pid;
  int32_t error;
  char program[16];
  char action[16];
  char paths[2][kLongestRefusedPath];
} refusals[kMostRefusals];
static atomic_uint refusals_noted;

// Without Landlock, what is not granted is not there. Programs look for much in the system's
// folders, and do without it.
static bool may_be_hidden(const char* path) {
  static const char* const kOfSystem[] = {"/usr/", "/etc/", "/lib",     "/proc/",
                                          "/sys/", "/run/", "/var/run/"};
  for (size_t i = 0; i < sizeof kOfSystem / sizeof *kOfSystem; ++i) {
    if (strncmp(path, kOfSystem[i], strlen(kOfSystem[i])) == 0) return false;
  }
  return path[0] == '/' && lacks_proc();
}

void note_refusal(const struct FailedCall* call, int error) {
  bool may_be_refusal = is_error_of_refusals(error);
  const char* const first = call->files[0].path;
  // Of the calls that name no file, only those for a terminal look for one.
  may_be_refusal |= error == ENOENT && may_be_hidden(first != NULL ? first : "/dev/ptmx");
  // Python tries to write bytecode beside each module that has none, which would crowd out the
  // rest.
  if (call->action == NULL || !may_be_refusal || (first != NULL && strstr(first, "__pycache__"))) {
    return;
  }
  struct Refusal* const refusal = &refusals[refusals_noted++ % kMostRefusals];
  *refusal = (struct Refusal){.pid = getpid(), .error = error};
  prctl(PR_GET_NAME, refusal->program);
  memcpy(refusal->action, call->action, strnlen(call->action, sizeof refusal->action));
  for (int i = 0; i < 2 && call->files[i].path != NULL; ++i) {
    if (!make_path_absolute((int)call->files[i].start, call->files[i].path, refusal->paths[i],
                            kLongestRefusedPath)) {
      refusal->pid = 0;
    }
  }
}

static void report_refusals(int status, void* unused) {
  (void)unused;
  const unsigned count = refusals_noted;
  const char* const path = status != 0 && count > 0 ? getenv("STEPBOX_REFUSALS") : NULL;
  if (path == NULL) return;
  const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK;
  const int fd = (int)syscall(SYS_openat, AT_FDCWD, path, flags, 0600);
  for (unsigned i = count < kMostRefusals ? 0 : count - kMostRefusals; fd >= 0 && i < count; ++i) {
    const struct Refusal* const refusal = &refusals[i % kMostRefusals];
    if (refusal->pid == getpid() && write(fd, refusal, sizeof *refusal) < 0) break;
  }
  close(fd);
}

#ifdef __GLIBC__
__attribute__((constructor)) static void report_at_exit(void) { on_exit(report_refusals, NULL); }
#endif

// Shells end in this way.
EXPORTED void _exit(int status) {
  report_refusals(status, NULL);
  for (;;) syscall(SYS_exit_group, status);
}
