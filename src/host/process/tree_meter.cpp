#include "host/process/tree_meter.h"

#include <algorithm>

#include "sys/open_files.h"
#include "sys/process.h"

namespace stepbox::host {
namespace {

// The worker's own link, an event loop and a few connections.
constexpr std::uint64_t kFreeBuffers = std::uint64_t{8} << 20;
// A reading is followed by a rest of this many times its length.
constexpr int kRestFactor = 10;
constexpr int kRestFactorNearLimit = 2;

struct ChildMemory {
  // What the children add to the worker's own memory, with no shared page counted twice.
  std::uint64_t added = 0;
  // The sum of all resident sizes, the worker's too, which is what copying could make of it.
  std::uint64_t if_unshared = 0;
  std::uint64_t workers_own = 0;
};

// The worker's own figure is its resident size, so it has every page that it shares. The rest of
// the tree is at least the children's private pages. It is also at least the sum of proportional
// shares, which finds what children share only among themselves, but leaves out the standby's
// share.
ChildMemory measure_memory(pid_t worker, std::span<const Children::Child> children) {
  ChildMemory memory;
  std::uint64_t private_pages = 0;
  std::uint64_t shares = 0;
  for (const Children::Child& child : children) {
    if (child.may_borrow_memory || child.facts.has_ended()) continue;
    const sys::MemoryShare share = sys::read_memory_share(child.live_thread);
    private_pages += share.alone;
    shares += share.proportional;
    memory.if_unshared += share.resident;
  }
  if (memory.if_unshared == 0) return memory;
  const sys::MemoryShare workers = sys::read_memory_share(worker);
  shares += workers.proportional;
  memory.added = std::max(private_pages, shares - std::min(shares, workers.resident));
  memory.if_unshared += workers.resident;
  memory.workers_own = workers.resident;
  return memory;
}

// Processes are read in turn, and when one ends meanwhile, its share is counted again for those
// that follow. So a total over the limit has to be found several times.
ChildMemory confirm_memory(pid_t worker, std::span<const Children::Child> children,
                           std::optional<std::uint64_t> limit) {
  constexpr int kMostReadings = 3;
  for (int reading = 1;; ++reading) {
    const ChildMemory memory = measure_memory(worker, children);
    const bool is_over = limit && memory.workers_own + memory.added > *limit;
    if (!is_over || reading == kMostReadings) return memory;
  }
}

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
    const ChildMemory memory = confirm_memory(worker_, children, memory_limit);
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

void ChildClock::begin_step(sys::Duration reaped) {
  reaped_by_worker_ = reaped;
  counted_before_reaping_ = {};
}

// A child that lives between two readings is seen only in what its parent has reaped.
sys::Duration ChildClock::advance(sys::Duration reaped, std::span<const Children::Child> children) {
  Readings readings;
  sys::Duration newly_reaped{};
  for (const Children::Child& child : children) {
    const std::pair key(child.pid, child.facts.started);
    const auto old = last_.extract(key);
    const Reading before = old ? old.mapped() : Reading{};
    const Reading now{std::max(before.own, sys::cpu_time_of(child.pid)),
                      std::max(before.reaped, child.facts.reaped_cpu_time)};
    total_ += now.own - before.own;
    newly_reaped += now.reaped - before.reaped;
    readings[key] = now;
  }
  for (const auto& [key, gone] : last_) counted_before_reaping_ += gone.own + gone.reaped;
  last_ = std::move(readings);

  newly_reaped += std::max(reaped - reaped_by_worker_, sys::Duration::zero());
  reaped_by_worker_ = std::max(reaped, reaped_by_worker_);
  const sys::Duration known = std::min(newly_reaped, counted_before_reaping_);
  counted_before_reaping_ -= known;
  return total_ += newly_reaped - known;
}

}  // namespace stepbox::host
