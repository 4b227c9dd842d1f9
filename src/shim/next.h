#pragma once

// The shim is preloaded into the template, and so into every worker and the programs that they
// start. It keeps ordinary code working in confinement, and is no part of the boundary.

#include <dlfcn.h>
#include <string.h>

#include "wire/failed_call.h"

#define EXPORTED __attribute__((visibility("default")))

// The function that the shim stands in front of.
#define NEXT(name) ((__typeof__(&(name)))find_in_libc(#name))

// The same, looked up as this library loads, for calls that a signal handler may make. Another
// library's constructor may make them earlier still.
#define FIND_IN_LIBC(name)  \
  static void* libc_##name; \
  __attribute__((constructor)) static void find_##name(void) { libc_##name = find_in_libc(#name); }
#define LIBC(name) ((__typeof__(&(name)))(libc_##name ? libc_##name : find_in_libc(#name)))

void* find_in_libc(const char* name);
