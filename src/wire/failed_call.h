#pragma once

// How the shim tells the worker of a libc call that failed. This header is C as well as C++.

// NOLINTBEGIN(modernize-*)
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
// NOLINTEND(modernize-*)

void report_failure(const struct FailedCall* call, int error);
