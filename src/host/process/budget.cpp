#include "host/process/budget.h"

#include <algorithm>
#include <system_error>

#include "sys/proc_files.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

constexpr sys::Duration kShortestPeriod = 2ms;
constexpr sys::Duration kLongestPeriod = 20ms;
// More than a process can fault in, so the next sample comes before the limit is far behind.
constexpr double kFastestGrowth = 16e9;
constexpr auto kRecent = 100ms;
constexpr std::uint64_t kUnwindingHeadroom = std::uint64_t{64} << 20;

bool passed(const std::optional<double>& limit, sys::Duration used) {
  return limit && used >= sys::from_seconds(*limit);
}

// It only words an error, so a host that is out of descriptors goes on without it.
std::optional<sys::Duration> cpu_wait_if_readable(pid_t pid) {
  try {
    return sys::cpu_wait(pid);
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

}  // namespace

Budget::Budget(ProcessTree& tree, const Limits& limits, sys::Instant now)
    : tree_(&tree),
      limits_(limits),
      start_(now),
      cpu_before_(tree.cpu_time()),
      older_mark_{now},
      newer_mark_{now} {}

void Budget::read_cpu() { cpu_ = std::max(cpu_, tree_->cpu_time() - cpu_before_); }

void Budget::tool_started(sys::Instant now) {
  ++tools_running_;
  pause(now);
}

void Budget::tool_ended(sys::Instant now) {
  --tools_running_;
  resume(now);
}

void Budget::set_held_up(bool is_held_up, sys::Instant now) {
  if (is_held_up != std::exchange(is_held_up_, is_held_up)) is_held_up ? pause(now) : resume(now);
}

void Budget::pause(sys::Instant now) {
  if (pauses_++ > 0) return;
  read_cpu();
  pause_ = {now, cpu_};
}

void Budget::resume(sys::Instant now) {
  if (pauses_ == 1) {
    read_cpu();
    forgiven_ = now - start_ - charged(now);
  }
  --pauses_;
}

sys::Duration Budget::charged(sys::Instant now) const {
  if (pauses_ == 0) return now - start_ - forgiven_;
  return pause_.at - start_ - forgiven_ + std::min(cpu_ - pause_.used, now - pause_.at);
}

void Budget::discount(sys::Instant since, sys::Instant now) {
  if (start_ > since) return;
  const sys::Duration length = now - since;
  start_ += length;
  for (CpuMark* mark : {&pause_, &older_mark_, &newer_mark_}) {
    if (mark->at <= since) mark->at += length;
  }
  // A tool that has returned since then has had the same time forgiven.
  forgiven_ -= std::clamp(charged_at_check_ - charged(now), sys::Duration::zero(), forgiven_);
}

bool Budget::is_reading_overdue() {
  read_cpu();
  return tree_->is_reading_overdue(cpu_before_ + cpu_);
}

bool Budget::memory_runs_away() {
  const auto passed = compare_memory(tree_->memory());
  return passed && passed->cause == Cause::kMemory &&
         passed->amount - *limits_.memory > *limits_.memory / 2 + kUnwindingHeadroom;
}

std::optional<Stop> Budget::check_memory_after_step() {
  return compare_memory(tree_->memory_after_step());
}

std::optional<Stop> Budget::compare_memory(std::optional<std::uint64_t> bytes) {
  // Threads that outlive the main thread would be unmeasured.
  if (!bytes) return Stop{Cause::kDied};
  memory_ = *bytes;
  peak_memory_ = std::max(peak_memory_, memory_);
  if (limits_.memory && memory_ > *limits_.memory) {
    return Stop{.cause = Cause::kMemory, .amount = memory_, .buffers = tree_->reading().buffers};
  }
  return std::nullopt;
}

bool Budget::has_timed_out(sys::Instant now) {
  if (!cpu_wait_) return passed(limits_.timeout, charged(now));
  if (!passed(limits_.timeout, charged(now) - *cpu_wait_)) return false;
  cpu_wait_ = sys::cpu_wait(tree_->worker().pid());
  return passed(limits_.timeout, charged(now) - *cpu_wait_) && !tree_->is_runnable();
}

std::optional<Stop> Budget::check(sys::Instant now) {
  read_cpu();
  if (now - newer_mark_.at >= kRecent) older_mark_ = std::exchange(newer_mark_, {now, cpu_});
  if (auto stop = compare_memory(tree_->memory())) return stop;
  charged_at_check_ = charged(now);
  if (!earlier_cpu_wait_) earlier_cpu_wait_ = cpu_wait_if_readable(tree_->worker().pid());
  if (passed(limits_.cpu_time, cpu_)) return Stop{Cause::kCpuTime};
  if (has_timed_out(now)) return Stop{Cause::kTimeout};
  if (passed(limits_.total_timeout, now - start_)) return Stop{Cause::kTotalTimeout};
  return std::nullopt;
}

sys::Instant Budget::next_check(sys::Instant now) const {
  sys::Duration wait = kLongestPeriod;
  if (limits_.memory) {
    const auto room = static_cast<double>(*limits_.memory - std::min(memory_, *limits_.memory));
    wait = std::clamp(sys::from_seconds(room / kFastestGrowth), kShortestPeriod, kLongestPeriod);
  }
  const auto until = [&](const std::optional<double>& limit, sys::Duration used,
                         sys::Duration at_least) {
    if (limit) wait = std::min(wait, std::max(sys::from_seconds(*limit) - used, at_least));
  };
  // CPU time may stand still just short of its limit, so it must not set a racing pace.
  until(limits_.cpu_time, cpu_, kShortestPeriod);
  if (!cpu_wait_) until(limits_.timeout, charged(now), pauses_ > 0 ? kShortestPeriod : 0ms);
  until(limits_.total_timeout, now - start_, 0ms);
  return now + wait;
}

bool Budget::is_computing(sys::Instant now) const {
  if (4 * (cpu_ - older_mark_.used) > now - older_mark_.at) return true;
  // On a crowded machine, code that computes gets little CPU but is always runnable.
  return tree_->is_runnable();
}

std::optional<sys::Duration> Budget::starved_after(sys::Instant now) const {
  const sys::Duration elapsed = charged(now);
  if (cpu_wait_ || !earlier_cpu_wait_ || in_tool() || 4 * cpu_ > elapsed) return std::nullopt;
  // The kernel counts a wait only when it ends.
  const bool has_never_run = cpu_ == sys::Duration::zero() && elapsed > kRecent;
  const auto wait = cpu_wait_if_readable(tree_->worker().pid());
  const bool has_mostly_waited = wait && 2 * (*wait - *earlier_cpu_wait_) > elapsed;
  return has_never_run || has_mostly_waited ? std::optional(cpu_) : std::nullopt;
}

Usage Budget::usage(sys::Instant now) {
  read_cpu();
  return {sys::to_seconds(now - start_), sys::to_seconds(cpu_), peak_memory_, std::nullopt};
}

}  // namespace stepbox::host
