#include "host/process/idle_watch.h"

#include <algorithm>

#include "wire/copy_ahead.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

// Steps that come back to back do not pay for a freeze.
constexpr auto kFreezeDelay = 20ms;
constexpr double kLongestCopyAhead = 1;  // Seconds.
// A long system call finishes before a process stops, so the baseline is taken a period later.
constexpr auto kPeriod = 1s;
constexpr auto kTolerance = 20ms;

}  // namespace

sys::Instant IdleWatch::start(sys::Instant now, std::uint64_t saved_memory) {
  frozen_ = false;
  has_baseline_ = false;
  const std::uint64_t to_copy =
      saved_memory < wire::kCopyAheadThreshold ? 0 : std::min(saved_memory, wire::kCopyAheadBudget);
  const double share = static_cast<double>(to_copy) / wire::kCopyAheadBudget;
  return next_check_ = now + kFreezeDelay + sys::from_seconds(share * kLongestCopyAhead);
}

IdleWatch::Culprit IdleWatch::check(ProcessTree& tree, const sys::Process& standby,
                                    sys::Instant now) {
  if (now < next_check_) return Culprit::kNobody;
  // On whole periods, so that a pool's idle sessions share one wake-up.
  next_check_ = now + 2 * kPeriod - now.time_since_epoch() % kPeriod;
  if (!std::exchange(frozen_, true)) {
    tree.rest();
    return Culprit::kNobody;
  }
  next_check_ -= kPeriod;
  // This also forgets the sessions of children that were killed from outside.
  if (tree.may_have_children()) tree.refreeze();
  if (!std::exchange(has_baseline_, true)) {
    worker_cpu_ = tree.present_cpu_time();
    standby_cpu_ = standby.cpu_time();
  }
  if (standby.cpu_time() - standby_cpu_ > kTolerance) return Culprit::kStandby;
  return tree.present_cpu_time() - worker_cpu_ > kTolerance ? Culprit::kWorker : Culprit::kNobody;
}

}  // namespace stepbox::host
