#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace stepbox::worker {

// Where glibc keeps what it and the kernel both know of a thread, in bytes from the thread pointer.
// It is the same for every thread, but not for every release, so it is measured.
struct ThreadLayout {
  std::ptrdiff_t id = 0;
  // The word that the kernel clears when the thread ends, for pthread_join.
  std::ptrdiff_t end_marker = 0;
  std::ptrdiff_t robust_list = 0;
  std::size_t robust_list_size = 0;
  std::ptrdiff_t rseq = 0;
  std::uint32_t rseq_size = 0;  // 0 if glibc registers none.
};

// Empty where threads cannot be kept: with another C library, or with shadow stacks. Call it before
// confinement, which refuses the questions that it asks of the kernel.
std::optional<ThreadLayout> measure_thread_layout();

}  // namespace stepbox::worker
