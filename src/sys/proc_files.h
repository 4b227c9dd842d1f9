#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sys/clock.h"
#include "sys/fd.h"

// What the kernel says of other processes.
namespace stepbox::sys {

struct ProcessFacts {
  char state = '?';
  pid_t parent = 0;
  pid_t session = 0;
  std::uint64_t threads = 0;
  std::uint64_t started = 0;  // In clock ticks since the boot.
  int wait_status = 0;        // Of a zombie.
  bool is_exiting = false;    // Its main thread is.
  std::string name;
  bool is_yet_to_exec = false;  // Since it was forked.
  // Of the children that it has waited for, and of theirs.
  Duration reaped_cpu_time{};
  std::uint64_t mapped_bytes = 0;
  std::uint64_t resident_pages = 0;

  // A process whose main thread has ended shows as a zombie, while its other threads run on.
  bool has_ended() const { return (state == 'Z' || state == 'X') && threads <= 1; }
};

// Empty, with errno set, if they cannot be read. Given a thread, `state` is that thread's.
std::optional<ProcessFacts> read_facts(pid_t pid);
// After a failure to read /proc: the process is gone, and it is not the reader that lacks
// something.
inline bool is_gone(int error) { return error == ENOENT || error == ESRCH; }
// Zero if it is gone.
pid_t process_of(pid_t thread);
pid_t last_thread_of(pid_t pid);
bool has_thread(pid_t pid, pid_t thread);
std::vector<pid_t> list_processes();

// How long the living threads of a process have waited for a CPU, in all. A wait that still goes on
// is not in it. Zero if the kernel does not say.
Duration cpu_wait(pid_t pid);

// "/proc/PID/LEAF".
std::string proc_path(pid_t pid, std::string_view leaf);
// The first 4 KiB. Empty if it cannot be read.
std::string read_small_file(const std::string& path);
// The number that follows `label` in `text`.
std::optional<std::uint64_t> labelled_number(std::string_view text, std::string_view label);

// Anonymous, shared-memory, swapped and page-table bytes, from the text of /proc/PID/status. Empty
// once the main thread has ended.
std::optional<std::uint64_t> memory_in_status(std::string_view status);

// The memory of memory_in_status, by who else maps it.
struct MemoryShare {
  std::uint64_t resident = 0;
  // Each page divided by the number of processes that map it.
  std::uint64_t proportional = 0;
  std::uint64_t alone = 0;
};

// Walks the page tables, which takes some milliseconds a gigabyte. Zero if the thread is gone.
MemoryShare read_memory_share(pid_t thread);

// Holds its descriptor from the start, so that it still works when the host has none left.
class MemoryGauge {
 public:
  MemoryGauge() = default;
  explicit MemoryGauge(pid_t pid);

  // As memory_in_status.
  std::optional<std::uint64_t> read();

  // The same, several times faster while the kernel's short summary stays as it was. That leaves
  // out swap and page tables, so it must not be the only check of a process that keeps running.
  std::optional<std::uint64_t> read_if_changed();
  // Makes the next of those a full reading.
  void forget() { last_.reset(); }

 private:
  Fd status_;
  Fd summary_file_;
  std::array<char, 160> summary_{};
  std::optional<std::uint64_t> last_;
};

// The clock of ProcessFacts::started.
std::uint64_t ticks_since_boot();

}  // namespace stepbox::sys
