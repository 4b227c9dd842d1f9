#pragma once

// For the shim and the worker. This header is C as well as C++.

// NOLINTBEGIN(modernize-*,google-readability-casting)
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// False if it does not fit. It may be called in a signal handler, and so does without stdio.
static inline bool make_path_absolute(int start, const char* path, char* whole, size_t room) {
  size_t size = 0;
  if (path[0] != '/') {
    char link[] = "/proc/self/fd/\0\0\0\0\0\0\0\0\0\0";
    char* digit = link + strlen(link);
    for (int rest = start; rest >= 10; rest /= 10) ++digit;
    for (int rest = start; rest >= 0; rest = rest < 10 ? -1 : rest / 10) {
      *digit-- = (char)('0' + (rest % 10));
    }
    size = (size_t)(start == AT_FDCWD ? syscall(SYS_getcwd, whole, room) - 1
                                      : readlink(link, whole, room));
    if (size >= room) return false;
    if (path[0] != '\0') whole[size++] = '/';
  }
  if (size + strlen(path) >= room) return false;
  memcpy(whole + size, path, strlen(path) + 1);
  return true;
}
// NOLINTEND(modernize-*,google-readability-casting)
