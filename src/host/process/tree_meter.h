#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "host/process/children.h"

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

// Adds up the CPU time of a worker's children, those that have ended included. `reaped` is the
// worker's reaped_cpu_time, read before the scan so that no child is in both.
class ChildClock {
 public:
  // What the worker has reaped so far, such as old standbys, is not the coming step's.
  void begin_step(sys::Duration reaped);
  // The total since this clock was made.
  sys::Duration advance(sys::Duration reaped, std::span<const Children::Child> children);

 private:
  struct Reading {
    sys::Duration own{};
    sys::Duration reaped{};
  };
  // By pid and start time.
  using Readings = std::map<std::pair<pid_t, std::uint64_t>, Reading>;

  Readings last_;
  sys::Duration reaped_by_worker_{};
  // Counted while its processes lived, and so not to be counted again when they are reaped.
  sys::Duration counted_before_reaping_{};
  sys::Duration total_{};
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
