#include "host/workspace/disk_meter.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <utility>

#include "sys/process.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

constexpr auto kSlice = 1ms;
constexpr auto kWholeWalk = 24h;
constexpr auto kCheapWalk = 200us;
// Routine walks take at most one part in this many of the time.
constexpr int kWalkRestFactor = 20;
// Steps this close together leave the host no time to fill the folder.
constexpr auto kBackToBack = 2ms;

std::uint64_t drop(std::uint64_t before, std::uint64_t after) {
  return before - std::min(before, after);
}

}  // namespace

DiskMeter::Origin DiskMeter::origin() {
  const std::lock_guard lock(mutex_);
  return origin_;
}

DiskMeter::Counters DiskMeter::read_counters() const {
  Counters sum{.are_prompt = true, .seen_growth = seen_growth_};
  for (const std::string* path : {&origin_.path, &origin_.private_folder}) {
    struct statfs facts{};
    if (path->empty()) continue;
    if (::statfs(path->c_str(), &facts) != 0) return {};
    const auto type = static_cast<std::uint64_t>(facts.f_type);
    sum.free_bytes += facts.f_bfree * static_cast<std::uint64_t>(facts.f_bsize);
    sum.free_inodes += facts.f_ffree;
    sum.are_prompt &= facts.f_blocks > 0 &&
                      (type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == TMPFS_MAGIC);
  }
  return sum;
}

std::uint64_t DiskMeter::ceiling() const {
  return std::max(*origin_.size + std::min(*limit_, UINT64_MAX / 2), size_before_step_);
}

void DiskMeter::start_walk_if_due() {
  last_look_ = sys::Clock::now();
  if (walk_) return;
  const Counters now = read_counters();
  if (origin_.size && !size_is_partial_) {
    if (now.are_prompt && now == counters_at_walk_) return;
    const std::uint64_t taken =
        drop(now.seen_growth, counters_at_walk_.seen_growth) +
        drop(counters_at_walk_.free_bytes, now.free_bytes) +
        (drop(counters_at_walk_.free_inodes, now.free_inodes) * sys::kLeastEntrySize);
    const bool may_be_near = size_ + (2 * taken) >= ceiling();
    const bool rested = last_look_ - walk_ended_ >= kWalkRestFactor * walk_cost_;
    if (walk_cost_ > kCheapWalk && !may_be_near && !rested) return;
  }
  counters_at_walk_ = now;
  walk_cost_ = {};
  walk_ = std::make_unique<sys::TreeWalk>(origin_.path, worker_, children_);
  if (!origin_.private_folder.empty()) walk_->add_folder(origin_.private_folder);
}

void DiskMeter::measure_afresh() {
  size_is_partial_ |= walk_ != nullptr;
  walk_.reset();
  start_walk_if_due();
  walk_for(kWholeWalk, UINT64_MAX);
}

void DiskMeter::walk_for(sys::Duration slice, std::uint64_t enough) {
  const sys::Instant start = sys::Clock::now();
  for (sys::Instant now = start; walk_ && now - start < slice;) {
    // In CPU time, or on a crowded machine even an empty folder would seem costly to walk.
    const sys::Duration before = sys::thread_cpu_time();
    const auto total = walk_->advance(kSlice);
    walk_cost_ += sys::thread_cpu_time() - before;
    now = sys::Clock::now();
    if (!total && walk_->counted() <= enough) continue;
    size_ = total.value_or(walk_->counted());
    size_is_partial_ = !total;
    walk_ended_ = now;
    walk_.reset();
  }
}

std::optional<std::uint64_t> DiskMeter::excess() const {
  if (size_ <= ceiling()) return std::nullopt;
  return size_ - *origin_.size;
}

void DiskMeter::begin_step(pid_t worker, std::optional<std::uint64_t> limit) {
  const std::lock_guard lock(mutex_);
  const bool same_worker = std::exchange(worker_, worker) == worker;
  limit_ = limit;
  if (!limit_) return;
  // What was added between steps, or by a step as it was being stopped, is not this step's doing.
  if (walk_ || !same_worker || size_is_partial_ || sys::Clock::now() - last_look_ > kBackToBack) {
    measure_afresh();
  }
  if (!origin_.size) origin_.size = size_;
  size_before_step_ = size_;
  was_full_ = drop(size_, *origin_.size) > *limit_;
}

std::optional<std::uint64_t> DiskMeter::look_between_steps(pid_t worker,
                                                           std::optional<std::uint64_t> limit,
                                                           std::vector<pid_t> children) {
  const std::lock_guard lock(mutex_);
  children_ = std::move(children);
  limit_ = limit;
  if (!limit_) return std::nullopt;
  if (const std::uint64_t step = step_; std::exchange(step_before_pause_, step) != step) {
    // What a step added as it was being stopped is not the jobs' doing.
    if (std::exchange(worker_, worker) != worker || walk_ || size_is_partial_ || !origin_.size) {
      measure_afresh();
    }
    if (!origin_.size) origin_.size = size_;
    size_before_step_ = size_;
  }
  start_walk_if_due();
  walk_for(kWholeWalk, ceiling());
  return excess();
}

std::optional<std::uint64_t> DiskMeter::look_during(std::uint64_t step,
                                                    std::vector<pid_t> children) {
  const std::lock_guard lock(mutex_);
  children_ = std::move(children);
  while (limit_ && step == step_) {
    start_walk_if_due();
    walk_for(kSlice, ceiling());
    if (const auto growth = excess(); growth || !walk_) return growth;
  }
  return std::nullopt;
}

std::optional<std::uint64_t> DiskMeter::look_after_step(std::vector<pid_t> children) {
  const std::lock_guard lock(mutex_);
  children_ = std::move(children);
  if (!limit_) return std::nullopt;
  // A walk that is under way may have passed by what the step wrote last.
  walk_for(kWholeWalk, ceiling());
  start_walk_if_due();
  walk_for(kWholeWalk, ceiling());
  return excess();
}

}  // namespace stepbox::host
