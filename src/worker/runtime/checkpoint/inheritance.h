#pragma once

#include <cstdint>

#include "worker/runtime/checkpoint/memory_map.h"

// Memory that a fork does not copy by itself.
namespace stepbox::worker {

// Before the fork: undoes MADV_DONTFORK, and the code's own MADV_WIPEONFORK
// (src/shim/wiped_memory.c).
void let_copy_inherit(const MemoryMap& map);

// The most that one checkpoint copies of shared anonymous memory, such as mmap.mmap(-1, n).
inline constexpr std::uint64_t kSharedMemoryBudget = std::uint64_t{256} << 20;

// In the standby: puts a copy in the place of each such mapping. False if one is still shared with
// the worker.
bool unshare_anonymous_memory(const MemoryMap& map);

}  // namespace stepbox::worker
