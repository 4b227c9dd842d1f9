#include "wire/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

namespace stepbox::wire {
namespace {

// From this size on a block is a mapping of its own, in huge pages where the kernel has them:
// page faults are most of the cost of a large copy.
constexpr std::size_t kMappedSize = std::size_t{4} << 20;

void release(char* data, std::size_t capacity) {
  if (capacity >= kMappedSize) {
    ::munmap(data, capacity);
  } else {
    std::free(data);
  }
}

}  // namespace

Buffer::~Buffer() {
  if (!owner_) release(data_, capacity_);
}

Buffer Buffer::alias() {
  if (!owner_) {
    auto owner = std::make_shared<Buffer>(std::move(*this));
    data_ = owner->data_;
    size_ = capacity_ = owner->size_;
    owner_ = std::move(owner);
  }
  Buffer other;
  other.data_ = data_;
  other.size_ = other.capacity_ = size_;
  other.owner_ = owner_;
  return other;
}

void Buffer::grow(std::size_t extra) {
  if (size_ + extra < size_) throw std::bad_alloc();
  reserve(std::max({size_ + extra, capacity_ * 2, std::size_t{128}}));
}

void Buffer::reserve(std::size_t capacity) {
  if (capacity <= capacity_) return;
  void* block = nullptr;
  if (capacity < kMappedSize) {
    block = std::realloc(data_, capacity);
    if (block == nullptr) throw std::bad_alloc();
  } else if (capacity_ >= kMappedSize) {
    block = ::mremap(data_, capacity_, capacity, MREMAP_MAYMOVE);
    if (block == MAP_FAILED) throw std::bad_alloc();
  } else {
    block = ::mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    ::madvise(block, capacity, MADV_HUGEPAGE);
    if (size_ > 0) std::memcpy(block, data_, size_);
    release(data_, capacity_);
  }
  data_ = static_cast<char*>(block);
  capacity_ = capacity;
}

}  // namespace stepbox::wire
