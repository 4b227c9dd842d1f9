// What ordinary programs expect of /proc and /tmp.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include "shim/programs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>

#include "shim/hosts.h"
#include "shim/next.h"
#include "sys/proc_mode.h"

enum { kLongestProcPath = 64 };

// It may be called in a signal handler, and so does without stdio.
bool make_absolute(int start, const char* path, char* whole, size_t room) {
  size_t size = 0;
  if (path[0] != '/') {
    char link[] = "/proc/self/fd/\0\0\0\0\0\0\0\0\0\0";
    char* digit = link + strlen(link);
    for (int rest = start; rest >= 10; rest /= 10) ++digit;
    for (int rest = start; rest >= 0; rest = rest < 10 ? -1 : rest / 10) {
      *digit-- = (char)('0' + (rest % 10));
    }
    size = (size_t)readlink(start == AT_FDCWD ? "/proc/self/cwd" : link, whole, room);
    if (size >= room) return false;
    if (path[0] != '\0') whole[size++] = '/';
  }
  if (size + strlen(path) >= room) return false;
  memcpy(whole + size, path, strlen(path) + 1);
  return true;
}

int open_in_proc(int start, const char* path, int flags) {
  char whole[kLongestProcPath];
  if ((flags & (O_ACCMODE | O_CREAT)) != O_RDONLY ||
      !make_absolute(start, path, whole, sizeof whole) ||
      strncmp(whole, "/proc", strlen("/proc")) != 0 || !has_shell()) {
    errno = EACCES;
    return -1;
  }
  for (;;) {
    const int fd = (int)syscall(SYS_openat, AT_FDCWD, whole, flags, STEPBOX_PROC_MODE);
    if (fd >= 0 || errno != EINTR) return fd;
  }
}

FILE* open_stream_in_proc(const char* path, const char* mode) {
  const int access = strpbrk(mode, "wa+") == NULL ? O_RDONLY : O_RDWR;
  const int fd = open_in_proc(AT_FDCWD, path, access | (strchr(mode, 'e') ? O_CLOEXEC : 0));
  return fd < 0 ? NULL : fdopen(fd, "r");
}

DIR* open_folder_in_proc(const char* path) {
  const int fd = open_in_proc(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  return fd < 0 ? NULL : fdopendir(fd);
}

// libc's own knows only /tmp.
static FILE* open_temporary_stream(void) {
  const char* const folder = getenv("TMPDIR");
  char path[PATH_MAX];
  errno = ENAMETOOLONG;
  if (snprintf(path, sizeof path, "%s/tmpfXXXXXX", folder ? folder : "/tmp") >= PATH_MAX)
    return NULL;
  const int fd = mkstemp(path);
  if (fd < 0) return NULL;
  unlink(path);
  return fdopen(fd, "w+");
}

EXPORTED FILE* tmpfile(void) {
  FILE* const stream = NEXT(tmpfile)();
  return stream != NULL || errno != EACCES ? stream : open_temporary_stream();
}

#ifdef __GLIBC__
EXPORTED FILE* tmpfile64(void) { return tmpfile(); }
#endif

// AddressSanitizer wants to be the first library, and its search for leaks needs ptrace.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer dictates the name.
EXPORTED const char* __asan_default_options(void) {
  return "verify_asan_link_order=0:detect_leaks=0";
}
