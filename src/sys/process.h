#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "sys/clock.h"
#include "sys/fd.h"

namespace stepbox::sys {

// Whether the kernel opens them, signals by them and waits by them, as it does from Linux 5.4.
bool has_pidfds();
// Empty, with errno set, on failure.
Fd open_pidfd(pid_t pid);

// Signals the holder of `pid`, if `is_meant` says so once a pidfd has pinned it. False if not.
bool signal_if(pid_t pid, int number, const std::function<bool()>& is_meant);

// Of all the threads of a process. Zero once it has been reaped.
Duration cpu_time_of(pid_t pid) noexcept;
Duration thread_cpu_time() noexcept;

// Copy from another process. They fail, with errno set, unless the caller may trace it.
bool read_memory_of(pid_t thread, std::uint64_t address, std::span<std::byte> bytes);
// A C string that takes at most `most` bytes, with its end.
std::optional<std::string> read_text_of(pid_t thread, std::uint64_t address, std::size_t most);

// Owns a process by pidfd, so that a signal can never reach a later holder of its pid. Without
// pidfds, the handle is a socket on which its parent takes signals' numbers, or there is none.
// Letting go of it kills the process; its parent reaps it.
class Process {
 public:
  Process() = default;
  Process(pid_t pid, Fd handle) : pid_(pid), handle_(std::move(handle)) {}
  Process(Process&& other) noexcept = default;
  Process& operator=(Process&& other) noexcept;
  ~Process() { kill(); }

  explicit operator bool() const { return static_cast<bool>(handle_); }
  pid_t pid() const { return pid_; }
  // Readable once the process has ended.
  int fd() const { return handle_.get(); }

  void signal(int number) const noexcept;
  void kill() const noexcept;
  bool ended() const;

  Duration cpu_time() const noexcept { return handle_ ? cpu_time_of(pid_) : Duration::zero(); }

 private:
  pid_t pid_ = 0;
  Fd handle_;
};

// Starts `argv[0]` in a new session, with default signals and exactly `fds` as its descriptors
// 0, 1, 2 and so on. A negative one stands for /dev/null. The caller's memory is not copied.
// Without pidfds the result has no handle, and is only for reap().
Process spawn(char* const* argv, char* const* environment, std::initializer_list<int> fds);

// Waits for a child of ours to end, and reaps it.
void reap(const Process& child);

}  // namespace stepbox::sys
