// Named semaphores and shared memory, as files of the session's own. libc keeps them in /dev/shm,
// which all of a machine's programs share, so no session is granted it.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): libc dictates the name.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/next.h"

// Returns 0, or -1 with errno set. The template, and code that is not confined, use libc's folder.
static int locate(char path[PATH_MAX], const char* kind, const char* name) {
  const char* folder = getenv("STEPBOX_SHARED_MEMORY");
  name += strspn(name, "/");
  if (name[0] == '\0' || strchr(name, '/') != NULL) {
    errno = EINVAL;
    return -1;
  }
  const int length = folder == NULL ? snprintf(path, PATH_MAX, "/dev/shm/%s%s", kind, name)
                                    : snprintf(path, PATH_MAX, "%s/.shm.%s%s", folder, kind, name);
  if (length < PATH_MAX) return 0;
  errno = ENAMETOOLONG;
  return -1;
}

EXPORTED int shm_open(const char* name, int flags, mode_t mode) {
  char path[PATH_MAX];
  return locate(path, "", name) != 0 ? -1 : open(path, flags | O_NOFOLLOW | O_CLOEXEC, mode);
}

EXPORTED int shm_unlink(const char* name) {
  char path[PATH_MAX];
  return locate(path, "", name) != 0 ? -1 : unlink(path);
}

// Closes `fd`, which may be -1.
static sem_t* map_semaphore(int fd) {
  if (fd < 0) return SEM_FAILED;
  void* memory = mmap(NULL, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  return memory == MAP_FAILED ? SEM_FAILED : memory;
}

// It gets its name only once it has its value. Returns 0, or -1 with errno set.
static int create_semaphore(const char* path, unsigned value) {
  char draft[PATH_MAX];
  sem_t initial;
  memset(&initial, 0, sizeof initial);
  if (sem_init(&initial, 1, value) != 0 || locate(draft, "new.", "XXXXXX") != 0) return -1;
  const int fd = mkostemp(draft, O_CLOEXEC);
  if (fd < 0) return -1;
  const int result = write(fd, &initial, sizeof initial) == sizeof initial ? link(draft, path) : -1;
  const int error = errno;
  unlink(draft);
  close(fd);
  errno = error;
  return result;
}

EXPORTED sem_t* sem_open(const char* name, int flags, ...) {
  char path[PATH_MAX];
  if (locate(path, "sem.", name) != 0) return SEM_FAILED;
  if ((flags & O_CREAT) != 0) {
    va_list rest;
    va_start(rest, flags);
    (void)va_arg(rest, mode_t);
    const unsigned value = va_arg(rest, unsigned);
    va_end(rest);
    if (create_semaphore(path, value) != 0 && (errno != EEXIST || (flags & O_EXCL) != 0)) {
      return SEM_FAILED;
    }
  }
  return map_semaphore(open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC));
}

EXPORTED int sem_close(sem_t* semaphore) { return munmap(semaphore, sizeof *semaphore); }

EXPORTED int sem_unlink(const char* name) {
  char path[PATH_MAX];
  return locate(path, "sem.", name) != 0 ? -1 : unlink(path);
}
