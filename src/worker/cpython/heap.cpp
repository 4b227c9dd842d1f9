#include "worker/cpython/heap.h"

#include "values/python.h"

#include <malloc.h>

#include <cstdint>
#include <cstdlib>

namespace stepbox::worker {
namespace {

// Facts of pymalloc. Only speed depends on them.
constexpr std::size_t kSizeStep = 16;
constexpr std::size_t kLargestPooledSize = 512;
constexpr std::uintptr_t kPoolSize = 16 << 10;
constexpr std::uintptr_t kPoolHeaderSize = 48;
constexpr std::size_t kMostPluggedPerSize = 64 << 10;

// Takes blocks, and never frees them, until one is the first of a new pool.
void plug_pools(std::size_t size) {
  for (std::size_t taken = 0; taken < kMostPluggedPerSize; taken += size) {
    const auto address = reinterpret_cast<std::uintptr_t>(PyObject_Malloc(size));
    if (address % kPoolSize == kPoolHeaderSize) return;
  }
}

}  // namespace

void tidy_heaps() {
  for (std::size_t size = kSizeStep; size <= kLargestPooledSize; size += kSizeStep) {
    plug_pools(size);
  }
#ifdef __GLIBC__
  // malloc merges and sorts its freed chunks late, and writes to each. A large request does it now.
  ::malloc_trim(0);
  void* volatile block = std::malloc(kMostPluggedPerSize);
  std::free(block);
#endif
}

}  // namespace stepbox::worker
