#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

namespace stepbox::worker {

// A list with pages of its own. A parked thread may hold malloc's lock, so a checkpoint cannot use
// std::vector. Without memory the process exits, which the host reports.
template <class T>
class ScratchList {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  ScratchList() = default;
  ScratchList(ScratchList&& other) noexcept { *this = std::move(other); }
  ScratchList& operator=(ScratchList&& other) noexcept {
    std::swap(items_, other.items_);
    std::swap(size_, other.size_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~ScratchList() {
    if (items_ != nullptr) ::munmap(items_, bytes_);
  }

  void push_back(const T& item) { extend(1)[0] = item; }
  // Adds `count` items, for the caller to fill in.
  std::span<T> extend(std::size_t count) {
    while ((size_ + count) * sizeof(T) > bytes_) grow();
    return {items_ + std::exchange(size_, size_ + count), count};
  }

  void clear() { size_ = 0; }

  T* begin() const { return items_; }
  T* end() const { return items_ + size_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

 private:
  static constexpr std::size_t kFirstBytes = std::size_t{128} << 10;

  void grow() {
    const std::size_t bytes = bytes_ == 0 ? kFirstBytes : 2 * bytes_;
    void* pages = bytes_ == 0 ? ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                              : ::mremap(items_, bytes_, bytes, MREMAP_MAYMOVE);
    if (pages == MAP_FAILED) ::_exit(1);
    items_ = static_cast<T*>(pages);
    bytes_ = bytes;
  }

  T* items_ = nullptr;
  std::size_t size_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace stepbox::worker
