#include "worker/guards/allocation.h"

#include "values/python.h"

#include <atomic>

#include "worker/runtime/stop.h"

namespace stepbox::worker::guards {
namespace {

// Python's object allocator passes larger requests on to the raw one.
constexpr std::size_t kLargestSmallObject = 512;

std::atomic<std::size_t> largest_allocation = SIZE_MAX;
std::atomic<std::size_t> mark_size = SIZE_MAX;
std::atomic<bool (*)(std::size_t)> is_wanted = nullptr;
std::atomic<void*> marked = nullptr;

bool admit(std::size_t size) {
  if (size <= largest_allocation.load(std::memory_order_relaxed)) return true;
  report_limit(wire::InnerLimit::kAllocation, size);
  return false;
}

void forget(void* block) {
  if (marked.load(std::memory_order_relaxed) == block)
    marked.store(nullptr, std::memory_order_relaxed);
}

template <PyMemAllocatorDomain Domain>
void watch() {
  static PyMemAllocatorEx plain;
  if (plain.malloc != nullptr) return;
  PyMem_GetAllocator(Domain, &plain);
  PyMemAllocatorEx watched = plain;
  watched.malloc = [](void* context, std::size_t size) {
    void* block = admit(size) ? plain.malloc(context, size) : nullptr;
    if (size >= mark_size.load(std::memory_order_acquire) && block != nullptr &&
        is_wanted.load(std::memory_order_relaxed)(size)) {
      marked.store(block, std::memory_order_relaxed);
    }
    return block;
  };
  watched.calloc = [](void* context, std::size_t count, std::size_t size) {
    return admit(count * size) ? plain.calloc(context, count, size) : nullptr;
  };
  watched.realloc = [](void* context, void* block, std::size_t size) {
    forget(block);
    return admit(size) ? plain.realloc(context, block, size) : nullptr;
  };
  watched.free = [](void* context, void* block) {
    forget(block);
    plain.free(context, block);
  };
  PyMem_SetAllocator(Domain, &watched);
}

}  // namespace

void install_allocation_watch() { watch<PYMEM_DOMAIN_RAW>(); }

void limit_allocations(std::optional<std::uint64_t> memory) {
  largest_allocation.store(memory.value_or(SIZE_MAX), std::memory_order_relaxed);
}

void mark_blocks(std::size_t size, bool (*wanted)(std::size_t size)) {
  if (size <= kLargestSmallObject)
    watch<PYMEM_DOMAIN_OBJ>();  // Otherwise small objects pay nothing.
  is_wanted.store(wanted, std::memory_order_relaxed);
  mark_size.store(size, std::memory_order_release);
}

void* marked_block() { return marked.load(std::memory_order_relaxed); }

}  // namespace stepbox::worker::guards
