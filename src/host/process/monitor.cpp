#include "host/process/monitor.h"

namespace stepbox::host {

Monitor::Monitor(Supervisor& supervisor, DiskMeter::Origin disk, const Limits& limits)
    : supervisor_(supervisor),
      disk_(std::make_shared<DiskMeter>(std::move(disk))),
      jobs_(supervisor.make<JobWatch>(disk_, limits)) {}

void Monitor::adopt(sys::Process worker, sys::Fd control, std::shared_ptr<SyscallGate> gate) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Children> jobs = tree_.take_jobs_for(gate);
  kill_processes();
  control_ = std::move(control);
  try {
    tree_.adopt(std::move(worker), std::move(gate), std::move(jobs));
    if (closed_) throw std::invalid_argument("the session is closed");
    worker_watch_ = supervisor_.watch(*this, tree_.worker().fd(), kWorkerEnded);
    control_watch_ = supervisor_.watch(*this, control_.get(), kControl);
    step_ = {};
    become_idle();
    watch_jobs();
  } catch (...) {
    kill_processes();
    throw;
  }
}

void Monitor::release_worker(bool spares_jobs) {
  worker_watch_ = {};
  tree_.release(spares_jobs);
}

void Monitor::watch_jobs() {
  if (!tree_.keeps_jobs()) return;
  jobs_->start(tree_.children(), tree_.meter(), tree_.reading().child_cpu_time);
}

void Monitor::lose_worker(std::string reason) {
  release_worker();
  idle_report_.loss = std::move(reason);
}

void Monitor::kill_processes() {
  const std::shared_ptr<SyscallGate> gate = tree_.gate();
  if (!gate) return;
  const pid_t worker = tree_.worker().pid();
  // Killing the group also catches a fork in flight, and an unconfined worker's own children.
  // A relay does that itself.
  const bool whole_group = sys::has_pidfds() && !tree_.children() &&
                           gate->group().size() == 1 + checkpointer_.processes() &&
                           !tree_.worker().ended();
  if (whole_group) gate->group().kill_all();
  tree_.kill();
  const bool may_have_stray = checkpointer_.abandon() && !whole_group;
  if (may_have_stray && tree_.children()) tree_.children()->expect_stray();
  release_worker();
  checkpointer_.outdate();
  checkpointer_.kill_standby();
  tree_.forget_group();
  control_watch_ = {};
  control_.reset();
  changed_.notify_all();
  if (may_have_stray) {
    supervisor_.in_background(*gate, [gate, worker] { gate->group().kill_strays(worker); });
  }
}

std::optional<std::string> Monitor::end_children(std::unique_lock<std::mutex>& lock,
                                                 std::shared_ptr<Children> children, bool for_good,
                                                 bool spares_jobs) {
  if (!children) return std::nullopt;
  lock.unlock();
  if (spares_jobs) {
    children->kill_all_but_jobs();
    children->await_ends(for_good);
  } else {
    children->end_all(for_good);
  }
  const std::vector<std::string> names = std::exchange(children, nullptr)->take_killed();
  lock.lock();
  return names.empty() ? std::nullopt : std::optional(list_children(names));
}

void Monitor::release() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Children> children = tree_.children();
  kill_processes();
  step_ = {};
  idle_report_ = {};
  end_children(lock, std::move(children), true);
}

void Monitor::close() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Children> children = tree_.children();
  closed_ = true;
  kill_processes();
  advance(step_event::Aborted{{Cause::kCancelled}});
  end_children(lock, std::move(children), true);
}

void Monitor::wake_session() {
  const std::lock_guard lock(mutex_);
  wake_.set();
}

void Monitor::close_descriptors() {
  const std::lock_guard lock(mutex_);
  wake_.close();
  tree_.take_released();
}

void Monitor::want_stop(Stop stop) {
  if (step_.phase != StepPhase::kRunning) return;
  stop.computing = is_clock(stop.cause) && budget_.is_computing(sys::Clock::now());
  if (is_clock(stop.cause)) stop.starved_after = budget_.starved_after(sys::Clock::now());
  stop.in_tool = budget_.in_tool();
  advance(step_event::StopWanted{std::move(stop)});
}

void Monitor::advance(const StepEvent& event, Fallbacks fallbacks) {
  const sys::Instant now = sys::Clock::now();
  Transition transition = next_transition(std::move(step_), event, fallbacks, now);
  step_ = std::move(transition.state);
  switch (transition.action) {
    case StepAction::kNone:
      break;
    case StepAction::kAskForLine:
      tree_.worker().signal(wire::kSampleSignal);
      break;
    case StepAction::kInterrupt:
      tree_.worker().signal(wire::kInterruptSignal);
      break;
    case StepAction::kThaw:
      tree_.thaw();
      break;
    case StepAction::kFreeze:
    case StepAction::kKill:
      budget_.usage(now);  // The last reading of its CPU time.
      halted_ = true;
      transition.action == StepAction::kKill ? tree_.kill_step() : tree_.freeze();
      wake_.set();
      break;
  }
  if (transition.call_again) supervisor_.schedule(*this, *transition.call_again);
}

}  // namespace stepbox::host
