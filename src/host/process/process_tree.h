#pragma once

#include <memory>
#include <optional>

#include "host/process/syscall_gate.h"
#include "host/process/tree_meter.h"
#include "stepbox/limits.h"
#include "sys/proc_files.h"
#include "sys/process.h"

namespace stepbox::host {

// The processes that run one session's code: a worker and its children. It acts and measures, and
// decides nothing. The standby is not among them, since it must outlive their kill.
class ProcessTree {
 public:
  // False once the worker has been released.
  explicit operator bool() const { return static_cast<bool>(worker_); }
  const sys::Process& worker() const { return worker_; }
  // Stays until forget_group(), for the standby's sake.
  const std::shared_ptr<SyscallGate>& gate() const { return gate_; }

  // Null unless the code may start processes. It too stays until forget_group().
  const std::shared_ptr<Children>& children() const { return children_; }
  bool may_have_children() const { return children_ && children_->may_exist(); }
  std::vector<pid_t> child_threads() const;

  // The children run on between steps, and a stop spares those of earlier steps.
  bool keeps_jobs() const { return gate_ && gate_->keeps_jobs(); }
  // Gives up the children, if they are jobs that wait for the next worker of `gate`.
  std::shared_ptr<Children> take_jobs_for(const std::shared_ptr<SyscallGate>& gate);

  // The tree owns `worker` even if this throws.
  void adopt(sys::Process worker, std::shared_ptr<SyscallGate> gate,
             std::shared_ptr<Children> jobs);
  // Tells the gate what the code may start.
  void allow(const Limits& limits);

  void freeze();
  // Between steps: all but the jobs.
  void rest();
  // Costs nothing unless the tree is frozen.
  void thaw();
  // After something else may have continued the processes.
  void refreeze();
  void kill();
  // All but the jobs, which it freezes.
  void kill_step();
  // Kills the processes and lets go of them. Jobs that `are_spared` stay as they are.
  void release(bool are_spared = false);
  void forget_group();
  // With no worker: for a standby of that gate's group.
  void join(std::shared_ptr<SyscallGate> gate) { gate_ = std::move(gate); }

  // The last worker that was released. It may still be exiting, and so finish a write.
  sys::Process take_released() { return std::move(released_); }

  // The children's share is the last reading's.
  sys::Duration cpu_time() const { return worker_.cpu_time() + reading_.child_cpu_time; }
  // Of the processes that are there now, which stands still while they rest.
  sys::Duration present_cpu_time() const;
  // Empty once the worker's main thread has ended. The last reading's share is included.
  std::optional<std::uint64_t> memory() { return with_reading(gauge_.read()); }
  // Faster, and good enough after a step if no reading is overdue.
  std::optional<std::uint64_t> memory_after_step() {
    return with_reading(gauge_.read_if_changed());
  }

  // The caller takes the reading, with no lock held, and hands it in.
  const std::shared_ptr<TreeMeter>& meter() const { return meter_; }
  void note(const TreeReading& reading);
  const TreeReading& reading() const { return reading_; }
  // So much may have changed that a step must not end without one. `cpu` is a fresh cpu_time().
  bool is_reading_overdue(sys::Duration cpu) const;

  // Something runs, or waits only for a core.
  bool is_runnable() const;

 private:
  std::optional<std::uint64_t> with_reading(std::optional<std::uint64_t> workers) const;

  std::shared_ptr<SyscallGate> gate_;
  sys::Process worker_;
  sys::Process released_;
  std::shared_ptr<Children> children_;
  std::shared_ptr<TreeMeter> meter_;
  sys::MemoryGauge gauge_;
  ProcessGroup::Allowance allowance_{Limits{}.threads, Limits{}.processes};
  TreeReading reading_;
  sys::Duration cpu_at_reading_{};
  bool frozen_ = false;
};

}  // namespace stepbox::host
