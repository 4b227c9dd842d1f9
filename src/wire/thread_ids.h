#pragma once

// NOLINTBEGIN(modernize-*): this header is C as well as C++.
#include <pthread.h>
#include <stddef.h>
#include <sys/types.h>

// What the shim (src/shim/threads.c) offers a worker whose threads come back from a checkpoint.
// It exports one of these as `stepbox_thread_ids`.
struct ThreadIds {
  // Where glibc keeps a thread's id and its robust mutexes, in bytes from its pthread_t.
  ptrdiff_t id_offset;
  ptrdiff_t robust_list_offset;
  // The ids that revived threads go by, which no new thread may take.
  const pid_t* kept;
  size_t kept_count;

  // The kernel's id of a thread, where that is not the one that glibc knows. Otherwise 0.
  pid_t* (*kernel_id_of)(pthread_t thread);
  // On such a thread itself. It takes no lock, and little stack.
  void (*watch_for_end)(void);
};
// NOLINTEND(modernize-*)
