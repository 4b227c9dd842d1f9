// Monitor: a request, as the session's thread tells of it.

#include "host/process/monitor.h"

namespace stepbox::host {
namespace {

constexpr std::chrono::milliseconds kProgressWait{75};
constexpr std::chrono::seconds kWorkerExitWait{1};
// Children that have come and gone in this time leave nothing that a reading would show.
constexpr double kBriefStep = 0.005;

}  // namespace

void Monitor::cancel() {
  const std::lock_guard lock(mutex_);
  if (cancellable_) want_stop({Cause::kCancelled});
}

void Monitor::begin(const Limits& limits, KillCost kill_cost, bool excludes_cpu_wait) {
  JobWatch::Pause pause = jobs_->finish();
  std::unique_lock lock(mutex_);
  const pid_t worker = tree_.worker().pid();
  const std::shared_ptr<TreeMeter> meter = tree_.meter();
  lock.unlock();
  disk_->begin_step(worker, limits.disk);
  if (meter) meter->begin_step();
  lock.lock();
  job_warnings_ = std::move(pause.warnings);
  if (pause.reading && pause.meter == meter) tree_.note(*pause.reading);
  if (tree_ && tree_.keeps_jobs()) tree_.children()->mark_jobs();

  const sys::Instant now = sys::Clock::now();
  tree_.allow(limits);
  budget_ = Budget(tree_, limits, now);
  if (excludes_cpu_wait) budget_.exclude_cpu_wait();
  replaceable_ = kill_cost != KillCost::kSessionState;
  cancellable_ = kill_cost != KillCost::kHousekeeping;
  unattended_.reset();
  halted_ = false;
  idle_report_.loss.reset();
  step_ = {StepPhase::kRunning};
  if (!tree_) {
    advance(step_event::Aborted{{closed_ ? Cause::kCancelled : Cause::kDied}});
    return;
  }
  supervisor_.schedule(*this, budget_.next_check(now));
  tree_.thaw();
}

bool Monitor::tool_started() {
  const std::lock_guard lock(mutex_);
  if (step_.phase != StepPhase::kRunning) return false;
  budget_.tool_started(sys::Clock::now());
  return true;
}

void Monitor::tool_ended() {
  const std::lock_guard lock(mutex_);
  budget_.tool_ended(sys::Clock::now());
}

void Monitor::reader_left(const Backlog& backlog) {
  const std::lock_guard lock(mutex_);
  unattended_ = backlog;
}

void Monitor::reader_returned() {
  if (!unattended_) return;
  const std::lock_guard lock(mutex_);
  unattended_.reset();
  budget_.set_held_up(false, sys::Clock::now());
}

void Monitor::stop(Stop stop) {
  const std::lock_guard lock(mutex_);
  want_stop(std::move(stop));
}

std::optional<Progress> Monitor::progress() {
  std::unique_lock lock(mutex_);
  if (step_.phase != StepPhase::kRunning) return std::nullopt;
  last_sample_.reset();
  tree_.worker().signal(wire::kSampleSignal);
  changed_.wait_for(lock, kProgressWait, [&] { return last_sample_.has_value(); });
  if (step_.phase != StepPhase::kRunning) return std::nullopt;
  return Progress{budget_.usage(sys::Clock::now()), budget_.memory(), last_sample_};
}

// Jobs need a worker of their own gate to go on with, and may be what has passed a limit. With a
// standby, JobWatch then finds them over the memory limit before the next step.
bool Monitor::may_spare_jobs(const Stop& stop) const {
  if (!tree_.keeps_jobs() || closed_ || stop.cause == Cause::kUnsupervised) return false;
  if (stop.cause == Cause::kDisk && disk_->was_full()) return false;
  return checkpointer_.state() != StandbyState::kNone ||
         (step_.phase != StepPhase::kKilled && stop.cause != Cause::kMemory);
}

Ending Monitor::end(bool answered, std::optional<std::uint64_t> memory_limit,
                    std::uint64_t seen_growth) {
  disk_->end_step(seen_growth);
  std::unique_lock lock(mutex_);
  advance(step_event::Collected{answered}, {});
  // A stop ends the children, and so what they hold must not count against a worker that is spared.
  std::optional<std::string> ended;
  if (step_.stop && step_.phase == StepPhase::kMeasuring) {
    ended = end_children(lock, tree_.children(), false, may_spare_jobs(*step_.stop));
  }
  if (step_.phase == StepPhase::kMeasuring) {
    // Before the checkpoint, so that a session is never saved over a limit.
    step_event::Measured measured{measure_after_step(lock)};
    measured.too_large_to_keep = memory_limit && budget_.memory() > *memory_limit;
    // Asking after the standby is a system call, which an ordinary step can do without.
    advance(measured, step_.stop || measured.passed ? fallbacks() : Fallbacks{});
  }
  const bool spares_jobs = step_.stop && may_spare_jobs(*step_.stop);
  Ending ending{std::move(step_.stop), step_.phase == StepPhase::kKilled, tree_.worker().pid(),
                budget_.usage(sys::Clock::now()), std::exchange(job_warnings_, {})};
  if (ending.lost_worker) {
    release_worker(spares_jobs);
  } else {
    become_idle();
  }
  if (ending.stop) {
    if (auto more = end_children(lock, tree_.children(), ending.lost_worker, spares_jobs); !ended)
      ended = std::move(more);
  }
  if (ended) {
    ending.warnings.push_back(
        {"children_ended", "The stop also ended " + *ended +
                               (spares_jobs ? ". Jobs from earlier steps go on."
                                            : ". Start again what is still needed.")});
  }
  if (tree_) {
    if (spares_jobs) tree_.children()->resume(ending.worker_pid);
    watch_jobs();
  }
  step_ = {};
  lock.unlock();
  // A file that the killed worker is still writing must not count against the next step.
  if (ending.lost_worker && ending.stop->cause == Cause::kDisk) {
    await_killed_worker(sys::Clock::now() + kWorkerExitWait);
  }
  return ending;
}

std::optional<Stop> Monitor::measure_after_step(std::unique_lock<std::mutex>& lock) {
  const auto unlocked = [&](const auto& measure) {
    lock.unlock();
    auto measured = measure();
    lock.lock();
    return measured;
  };
  if (tree_.may_have_children() && budget_.usage(sys::Clock::now()).wall_time < kBriefStep) {
    tree_.children()->forget_reaped();
  }
  if (budget_.is_reading_overdue()) {
    tree_.note(unlocked([meter = tree_.meter()] { return meter->take(std::nullopt); }));
  }
  if (auto passed = budget_.check_memory_after_step(); passed || step_.stop) return passed;
  const auto growth = unlocked(
      [this, children = tree_.child_threads()] { return disk_->look_after_step(children); });
  return growth ? std::optional(Stop{Cause::kDisk, *growth}) : std::nullopt;
}

}  // namespace stepbox::host
