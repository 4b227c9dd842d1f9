#pragma once

// How the shim tells the worker of a libc call that failed. This header is C as well as C++.

// NOLINTBEGIN(modernize-*)
#include <errno.h>
#include <netdb.h>
#include <stdbool.h>

struct FailedCall {
  // What the call tried to do, as _guest/advice/refusals.py names it.
  const char* action;
  // The files that it named: a descriptor, or AT_FDCWD, and a path from there or "".
  struct {
    long start;
    const char* path;
  } files[2];
};

// The type of the shim's variable stepbox_failure_listener. It must be safe in a signal handler.
typedef void (*FailureListener)(const struct FailedCall* call, int error);

// Whether confinement or a limit can make a call fail in this way.
static inline bool is_error_of_refusals(int error) {
  return error == EPERM || error == EACCES || error == EAGAIN || error == EXDEV ||
         error == ENOSYS || error == EROFS || error == EAI_AGAIN || error == EAI_NONAME ||
         error == EADDRNOTAVAIL || error == ENOBUFS;
}
// NOLINTEND(modernize-*)

void report_failure(const struct FailedCall* call, int error);
