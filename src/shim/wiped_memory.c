// MADV_WIPEONFORK keeps memory from a checkpoint too. A native library marks the state of its
// random generator so, and is built to find it gone. What Python's mmap marks is the code's data,
// which must come back. So those marks are noted, and a checkpoint takes them off.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): libc dictates the name.
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/next.h"

enum { kMostMarks = 1024 };

// Python holds the GIL as it adds one.
static struct {
  char* start;
  size_t size;
} marks[kMostMarks];
static size_t mark_count;

static int is_in_pythons_mmap(const void* code) {
  Dl_info caller;
  Dl_info module;
  if (dladdr(code, &caller) == 0) return 0;
  void* const library = dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  void* const entry = dlsym(library != NULL ? library : RTLD_DEFAULT, "PyInit_mmap");
  if (library != NULL) dlclose(library);
  return entry != NULL && dladdr(entry, &module) != 0 && module.dli_fbase == caller.dli_fbase;
}

EXPORTED int madvise(void* start, size_t size, int advice) {
  if (advice == MADV_WIPEONFORK) {
    // The address of a mapping that has gone may be in new use.
    for (size_t i = 0; i < mark_count; ++i) {
      if (marks[i].start < (char*)start + size && (char*)start < marks[i].start + marks[i].size) {
        marks[i].size = 0;
      }
    }
    if (is_in_pythons_mmap(__builtin_return_address(0))) {
      if (mark_count == kMostMarks) return errno = EAGAIN, -1;
      marks[mark_count].start = start;
      marks[mark_count++].size = size;
    }
  }
  return (int)syscall(SYS_madvise, start, size, advice);
}

EXPORTED void stepbox_unmark_codes_memory(void) {
  for (; mark_count > 0; --mark_count) {
    syscall(SYS_madvise, marks[mark_count - 1].start, marks[mark_count - 1].size, MADV_KEEPONFORK);
  }
}
