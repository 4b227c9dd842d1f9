#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

namespace stepbox::wire {

// Growable bytes. Unlike std::string it does not zero new space, and grows large blocks without
// copying them, which matters for values of hundreds of megabytes.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::string_view bytes) { append(bytes); }
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }
  ~Buffer();

  char* data() { return data_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::string_view view() const { return {data_, size_}; }

  // A second buffer with these very bytes, which last as long as either does. Neither may be
  // written to afterwards.
  Buffer alias();

  void reserve(std::size_t capacity);
  void truncate(std::size_t size) { size_ = size; }

  // Adds `count` uninitialised bytes and returns the first of them.
  char* extend(std::size_t count) {
    if (count > capacity_ - size_) grow(count);
    return data_ + std::exchange(size_, size_ + count);
  }

  void append(std::string_view bytes) {
    if (!bytes.empty()) std::memcpy(extend(bytes.size()), bytes.data(), bytes.size());
  }

 private:
  void grow(std::size_t extra);
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    owner_.swap(other.owner_);
  }

  char* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
  std::shared_ptr<const Buffer> owner_;  // Holds the bytes once they have an alias.
};

}  // namespace stepbox::wire
