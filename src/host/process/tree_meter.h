#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "host/process/child_meter.h"

namespace stepbox::host {

// The measurements of a process tree that take a walk through /proc.
struct TreeReading {
  // Bytes that pipes and sockets may hold, beyond what any program has.
  std::uint64_t buffers = 0;
  std::uint64_t child_memory = 0;
  // Since the worker began.
  sys::Duration child_cpu_time{};
  bool has_runnable_child = false;
  // Readings are spaced by what they cost.
  sys::Instant next_due;
};

// Takes the readings of one worker's tree. It is not for the supervisor's thread.
class TreeMeter {
 public:
  // `children` is null where the code may start none.
  TreeMeter(pid_t worker, std::shared_ptr<Children> children)
      : worker_(worker), children_(std::move(children)) {}

  void begin_step();
  TreeReading take(std::optional<std::uint64_t> memory_limit);

 private:
  sys::Duration reaped_by_worker() const;

  const pid_t worker_;
  const std::shared_ptr<Children> children_;
  std::mutex mutex_;
  ChildClock clock_;
};

}  // namespace stepbox::host
