#pragma once

#include <cerrno>
#include <cstdint>
#include <string_view>
#include <utility>

namespace stepbox::sys {

// Owns one file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

// Throws std::system_error for the current errno. `action` completes "could not ...".
[[noreturn]] void fail(std::string_view action);

// Passes on a system call's result, or throws if it is negative.
template <class Result>
Result check(Result result, std::string_view action) {
  if (result < 0) fail(action);
  return result;
}

template <class Call>
auto retry_interrupted(Call call) {
  for (;;) {
    const auto result = call();
    if (result >= 0 || errno != EINTR) return result;
  }
}

struct Pipe {
  Fd read;
  Fd write;
};

Pipe make_pipe();
void set_nonblocking(int fd);

// Closes every descriptor from `first` to `last`, both included.
void close_descriptors(unsigned first, unsigned last = INT32_MAX);

}  // namespace stepbox::sys
