// What ordinary programs expect of /proc and /tmp.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include "shim/programs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>

#include "shim/hosts.h"
#include "shim/next.h"
#include "sys/absolute_path.h"
#include "sys/proc_mode.h"

enum { kLongestProcPath = 64 };

bool lacks_proc(void) { return access("/proc/self/fd", F_OK) != 0; }

// The number of the descriptor that a path such as /dev/stdin or /dev/fd/63 names, or -1.
static int descriptor_named(const char* path) {
  static const char* const kStandard[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
  static const char* const kFolders[] = {"/dev/fd/", "/proc/self/fd/"};
  for (int fd = 0; fd < 3; ++fd) {
    if (strcmp(path, kStandard[fd]) == 0) return fd;
  }
  for (int i = 0; i < 2; ++i) {
    if (strncmp(path, kFolders[i], strlen(kFolders[i])) != 0) continue;
    const char* const digits = path + strlen(kFolders[i]);
    const size_t count = strspn(digits, "0123456789");
    if (count > 0 && count < 9 && digits[count] == '\0') return (int)strtol(digits, NULL, 10);
  }
  return -1;
}

// Where there is no /proc, such a path gives a copy of the descriptor, as it does on BSD.
static int copy_descriptor_named(const char* path, int flags) {
  const int fd = descriptor_named(path);
  if (fd < 0 || !lacks_proc()) return -1;
  const int held = fcntl(fd, F_GETFL);
  const bool suffices = (held & O_ACCMODE) == O_RDWR || (held & O_ACCMODE) == (flags & O_ACCMODE);
  if (held < 0 || (held & O_PATH) != 0 || !suffices) return -1;
  return fcntl(fd, (flags & O_CLOEXEC) != 0 ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
}

int open_in_proc(int start, const char* path, int flags) {
  const int copy = copy_descriptor_named(path, flags);
  if (copy >= 0) return copy;
  char whole[kLongestProcPath];
  if ((flags & (O_ACCMODE | O_CREAT)) != O_RDONLY ||
      !make_path_absolute(start, path, whole, sizeof whole) ||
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
  const int rights = strchr(mode, '+') ? O_RDWR : mode[0] == 'r' ? O_RDONLY : O_WRONLY;
  const int fd = open_in_proc(AT_FDCWD, path, rights | (strchr(mode, 'e') ? O_CLOEXEC : 0));
  return fd < 0 ? NULL : fdopen(fd, mode);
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
  const bool is_closed = errno == EACCES || errno == EROFS || errno == ENOENT;
  return stream != NULL || !is_closed ? stream : open_temporary_stream();
}

#ifdef __GLIBC__
EXPORTED FILE* tmpfile64(void) { return tmpfile(); }
#endif

// AddressSanitizer wants to be the first library, and its search for leaks needs ptrace.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer dictates the name.
EXPORTED const char* __asan_default_options(void) {
  return "verify_asan_link_order=0:detect_leaks=0";
}
