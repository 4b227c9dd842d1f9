#include "host/process/tree_meter.h"

#include "sys/buffers.h"
#include "sys/process.h"

namespace stepbox::host {
namespace {

// The worker's own link, an event loop and a few connections.
constexpr std::uint64_t kFreeBuffers = std::uint64_t{8} << 20;
// A reading is followed by a rest of this many times its length.
constexpr int kRestFactor = 10;
constexpr int kRestFactorNearLimit = 2;

}  // namespace

sys::Duration TreeMeter::reaped_by_worker() const {
  return sys::read_facts(worker_).value_or(sys::ProcessFacts{}).reaped_cpu_time;
}

void TreeMeter::begin_step() {
  if (!children_) return;
  const std::lock_guard lock(mutex_);
  clock_.begin_step(reaped_by_worker());
}

TreeReading TreeMeter::take(std::optional<std::uint64_t> memory_limit) {
  const std::lock_guard lock(mutex_);
  const sys::Duration cpu_before = sys::thread_cpu_time();
  TreeReading reading;
  std::vector<pid_t> holders{worker_};
  int rest_factor = kRestFactor;
  if (children_) {
    const sys::Duration reaped = reaped_by_worker();
    const auto children =
        children_->may_exist() ? children_->scan() : std::vector<Children::Child>{};
    reading.child_cpu_time = clock_.advance(reaped, children);
    const ChildMemory memory = measure_memory(worker_, children);
    reading.child_memory = memory.added;
    if (memory_limit && memory.if_unshared > *memory_limit / 2) rest_factor = kRestFactorNearLimit;
    for (const Children::Child& child : children) {
      if (!child.facts.has_ended()) holders.push_back(child.live_thread);
      reading.has_runnable_child |= child.facts.state == 'R';
    }
  }
  reading.buffers = std::max(sys::buffer_capacity(holders), kFreeBuffers) - kFreeBuffers;
  reading.next_due = sys::Clock::now() + rest_factor * (sys::thread_cpu_time() - cpu_before);
  return reading;
}

}  // namespace stepbox::host
