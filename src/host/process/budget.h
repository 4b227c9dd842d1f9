#pragma once

#include <optional>

#include "host/process/process_tree.h"
#include "host/process/stop.h"
#include "stepbox/limits.h"
#include "stepbox/report.h"

namespace stepbox::host {

// One step's time and memory, against its limits.
class Budget {
 public:
  Budget() = default;
  // `tree` must outlive this, or at least its use.
  Budget(ProcessTree& tree, const Limits& limits, sys::Instant now);

  // While tools run, only the worker's CPU time counts against `timeout`.
  void tool_started(sys::Instant now);
  void tool_ended(sys::Instant now);
  bool in_tool() const { return tools_running_ > 0; }
  // The same holds while the worker waits for the host to attend to it.
  void set_held_up(bool is_held_up, sys::Instant now);

  // Makes `timeout` a backstop that a crowded machine does not bring closer.
  void exclude_cpu_wait() { cpu_wait_.emplace(); }

  // The host and the worker were stopped for this time, which is not the step's.
  void discount(sys::Instant since, sys::Instant now);

  // Measures.
  bool is_reading_overdue();

  // These measure, and return the limit that has been passed, if any.
  std::optional<Stop> check(sys::Instant now);
  std::optional<Stop> check_memory_after_step();

  // Measures. True if memory is too far over its limit to wait for the step to unwind.
  bool memory_runs_away();

  const Limits& limits() const { return limits_; }
  sys::Instant next_check(sys::Instant now) const;
  bool is_computing(sys::Instant now) const;
  // Its CPU time, if the step has had little and spent most of its time in line for more.
  std::optional<sys::Duration> starved_after(sys::Instant now) const;
  std::uint64_t memory() const { return memory_; }
  Usage usage(sys::Instant now);

 private:
  struct CpuMark {
    sys::Instant at;
    sys::Duration used{};
  };

  void read_cpu();
  void pause(sys::Instant now);
  void resume(sys::Instant now);
  std::optional<Stop> compare_memory(std::optional<std::uint64_t> bytes);
  sys::Duration charged(sys::Instant now) const;
  bool has_timed_out(sys::Instant now);

  ProcessTree* tree_ = nullptr;
  Limits limits_;
  sys::Instant start_;
  sys::Duration cpu_before_{};
  sys::Duration cpu_{};
  int tools_running_ = 0;
  bool is_held_up_ = false;
  int pauses_ = 0;
  CpuMark pause_;
  sys::Duration forgiven_{};
  sys::Duration charged_at_check_{};
  // As last read. Empty unless it is forgiven.
  std::optional<sys::Duration> cpu_wait_;
  // At the first check, which spares short steps the reading.
  std::optional<sys::Duration> earlier_cpu_wait_;
  CpuMark older_mark_;
  CpuMark newer_mark_;
  std::uint64_t memory_ = 0;
  std::uint64_t peak_memory_ = 0;
};

}  // namespace stepbox::host
