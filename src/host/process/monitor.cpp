#include "host/process/monitor.h"

#include <sys/socket.h>

#include "sys/packets.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

enum Tag { kControl, kWorkerEnded };

// Per wake-up, so that a flood from one worker cannot keep the thread from the others.
constexpr int kNoticesAtOnce = 8;
constexpr auto kProgressWait = 75ms;
constexpr auto kWorkerExitWait = 1s;

std::string no_checkpoint(const std::string& reason) {
  return "No checkpoint could be taken before this step (" + reason +
         "), so it could not be rolled back.";
}

}  // namespace

Monitor::Monitor(Supervisor& supervisor, DiskMeter disk)
    : supervisor_(supervisor), disk_(std::move(disk)) {}

// Taking and giving up processes

void Monitor::adopt(sys::Process worker, sys::Fd control, std::shared_ptr<ForkGate> gate) {
  const std::lock_guard lock(mutex_);
  kill_processes();
  control_ = std::move(control);
  try {
    tree_.adopt(std::move(worker), std::move(gate));
    if (closed_) throw std::invalid_argument("the session is closed");
    worker_watch_ = supervisor_.watch(*this, tree_.worker().fd(), kWorkerEnded);
    control_watch_ = supervisor_.watch(*this, control_.get(), kControl);
    step_ = {};
    become_idle();
  } catch (...) {
    kill_processes();
    throw;
  }
}

void Monitor::release_worker() {
  worker_watch_ = {};
  tree_.release();
}

void Monitor::lose_worker(std::string reason) {
  release_worker();
  idle_report_.loss = std::move(reason);
}

void Monitor::kill_processes() {
  const std::shared_ptr<ForkGate> gate = tree_.gate();
  if (!gate) return;
  const pid_t worker = tree_.worker().pid();
  // Killing the group also catches a fork in flight, and an unconfined worker's own children.
  const bool whole_group = !tree_.children() &&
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
                                                 std::shared_ptr<Children> children,
                                                 bool for_good) {
  if (!children) return std::nullopt;
  lock.unlock();
  children->end_all(for_good);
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
  judge(step_event::Aborted{{Cause::kCancelled}});
  end_children(lock, std::move(children), true);
}

void Monitor::wake_session() {
  const std::lock_guard lock(mutex_);
  wake_.set();
}

void Monitor::close_wake() {
  const std::lock_guard lock(mutex_);
  wake_.close();
}

// A request, as the session's thread tells of it

void Monitor::cancel() {
  const std::lock_guard lock(mutex_);
  if (cancellable_) want_stop({Cause::kCancelled});
}

void Monitor::begin(const Limits& limits, KillCost kill_cost, bool excludes_cpu_wait) {
  std::unique_lock lock(mutex_);
  const pid_t worker = tree_.worker().pid();
  const std::shared_ptr<Surveyor> surveyor = tree_.surveyor();
  lock.unlock();
  disk_.begin_step(worker, limits.disk);
  if (surveyor) surveyor->begin_step();
  lock.lock();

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
    judge(step_event::Aborted{{closed_ ? Cause::kCancelled : Cause::kDied}});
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

Ending Monitor::end(bool answered, std::optional<std::uint64_t> memory_limit) {
  disk_.end_step();
  std::unique_lock lock(mutex_);
  judge(step_event::Collected{answered}, {});
  // A stop ends the children, and so what they hold must not count against a worker that is spared.
  std::optional<std::string> ended;
  if (step_.stop && step_.phase == StepPhase::kMeasuring) {
    ended = end_children(lock, tree_.children(), false);
  }
  if (step_.phase == StepPhase::kMeasuring) {
    // Before the checkpoint, so that a session is never saved over a limit.
    step_event::Measured measured{measure_after_step(lock)};
    measured.too_large_to_keep = memory_limit && budget_.memory() > *memory_limit;
    // Asking after the standby is a system call, which an ordinary step can do without.
    judge(measured, step_.stop || measured.passed ? fallbacks() : Fallbacks{});
  }
  Ending ending{std::move(step_.stop), step_.phase == StepPhase::kKilled, tree_.worker().pid(),
                budget_.usage(sys::Clock::now())};
  if (ending.lost_worker) {
    release_worker();
  } else {
    become_idle();
  }
  if (ending.stop) {
    if (auto more = end_children(lock, tree_.children(), ending.lost_worker); !ended)
      ended = std::move(more);
  }
  if (ended)
    ending.warning = "The stop also ended " + *ended + ". Start again what is still needed.";
  step_ = {};
  lock.unlock();
  // Or a file that it was just making would be laid to the next step.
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
  if (budget_.is_survey_overdue()) {
    tree_.note(unlocked([surveyor = tree_.surveyor()] { return surveyor->take(std::nullopt); }));
  }
  if (auto passed = budget_.check_memory_after_step(); passed || step_.stop) return passed;
  const auto growth = unlocked(
      [this, children = tree_.child_threads()] { return disk_.look_after_step(children); });
  return growth ? std::optional(Stop{Cause::kDisk, *growth}) : std::nullopt;
}

// Judging

void Monitor::want_stop(Stop stop) {
  if (step_.phase != StepPhase::kRunning) return;
  stop.computing = is_clock(stop.cause) && budget_.is_computing(sys::Clock::now());
  stop.in_tool = budget_.in_tool();
  judge(step_event::StopWanted{std::move(stop)});
}

void Monitor::judge(const StepEvent& event, Fallbacks fallbacks) {
  const sys::Instant now = sys::Clock::now();
  Ruling ruling = judge_step(std::move(step_), event, fallbacks, now);
  step_ = std::move(ruling.state);
  switch (ruling.action) {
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
      ruling.action == StepAction::kKill ? tree_.kill() : tree_.freeze();
      wake_.set();
      break;
  }
  if (ruling.call_again) supervisor_.schedule(*this, *ruling.call_again);
}

// Checkpoints

void Monitor::drop_standby() {
  const std::lock_guard lock(mutex_);
  checkpointer_.outdate();
  checkpointer_.kill_standby();
}

bool Monitor::begin_checkpoint(std::optional<std::uint64_t> memory_limit) {
  const std::lock_guard lock(mutex_);
  checkpointer_.outdate();
  if (!tree_ || in_step() || checkpointer_.is_under_way()) {
    checkpointer_.kill_standby();
    return false;
  }
  // Notices that are left from the step must not be taken for this checkpoint's.
  read_notices();
  tree_.thaw();
  supervisor_.schedule(*this,
                       checkpointer_.begin(budget_.memory(), memory_limit, sys::Clock::now()));
  return true;
}

void Monitor::conclude_checkpoint() {
  const pid_t worker = tree_.worker().pid();
  const Checkpointer::Conclusion conclusion = checkpointer_.conclude();
  changed_.notify_all();
  idle_report_.undone = conclusion.undone;
  if (tree_.children() && (conclusion.may_have_stray || conclusion.failure)) {
    tree_.children()->expect_stray();
  } else if (conclusion.may_have_stray) {
    before_next_request([gate = tree_.gate(), worker] { gate->group().kill_strays(worker); });
  }
  if (!conclusion.worker_returned) {
    lose_worker(
        "the session's process died, hung or outgrew its memory limit while its variables were "
        "being saved");
    return;
  }
  const bool holds_threads = !conclusion.failure && !checkpointer_.contents().lacks_threads;
  become_idle(holds_threads && !tree_.may_have_children() ? budget_.memory() : 0);
  if (conclusion.failure) {
    idle_report_.warnings.push_back(no_checkpoint(*conclusion.failure));
  } else if (checkpoint_hook_) {
    before_next_request(
        [hook = checkpoint_hook_, standby = checkpointer_.standby().pid()] { hook(standby); });
  }
}

// A job that fails leaves the checkpoint incomplete.
void Monitor::before_next_request(std::function<void()> job) {
  supervisor_.in_background(*this, [this, job = std::move(job)] {
    std::unique_lock lock(mutex_, std::defer_lock);
    const auto count_off = [&] {
      lock.lock();
      --jobs_before_next_request_;
      changed_.notify_all();
    };
    try {
      job();
    } catch (const std::exception& fault) {
      count_off();
      checkpointer_.outdate();
      checkpointer_.kill_standby();
      idle_report_.warnings.push_back(no_checkpoint(fault.what()));
      return;
    }
    count_off();
  });
  ++jobs_before_next_request_;
}

void Monitor::await_checkpoint() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_settled(); });
}

IdleReport Monitor::settle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_settled(); });
  // The supervisor may not have seen this yet, and the next step must not get the blame.
  if (tree_ && !in_step() && tree_.worker().ended()) on_worker_death();
  if (idle_report_.loss) {
    if (const auto ended = end_children(lock, tree_.children(), true)) {
      idle_report_.warnings.push_back("The loss of the session's process also ended " + *ended +
                                      ".");
    }
  }
  idle_report_.lost_standby = checkpointer_.is_lost();
  return std::exchange(idle_report_, {});
}

void Monitor::on_checkpoint(std::function<void(pid_t)> hook) {
  const std::lock_guard lock(mutex_);
  checkpoint_hook_ = std::move(hook);
}

StandbyState Monitor::standby_state() {
  const std::lock_guard lock(mutex_);
  return checkpointer_.state();
}

StandbyContents Monitor::standby_contents() {
  const std::lock_guard lock(mutex_);
  return checkpointer_.contents();
}

pid_t Monitor::worker_pid() {
  const std::lock_guard lock(mutex_);
  return tree_.worker().pid();
}

pid_t Monitor::standby_pid() {
  const std::lock_guard lock(mutex_);
  return checkpointer_.standby().pid();
}

std::vector<std::string> Monitor::child_names() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Children> children = tree_.children();
  lock.unlock();
  return children ? children->names() : std::vector<std::string>{};
}

bool Monitor::await_killed_worker(sys::Instant deadline) {
  std::unique_lock lock(mutex_);
  const sys::Process worker = tree_.take_released();
  lock.unlock();
  return !worker || sys::wait_readable(worker.fd(), deadline);
}

std::optional<Monitor::PromotedStandby> Monitor::promote(const LinkEnds& far,
                                                         wire::Promotion reason) {
  const std::lock_guard lock(mutex_);
  std::optional<Standby> standby = checkpointer_.promote(far, reason);
  if (!standby) return std::nullopt;
  return PromotedStandby{std::move(*standby), tree_.gate(), reason};
}

// Watching, on the supervisor's thread

void Monitor::on_ready(int tag) {
  const std::lock_guard lock(mutex_);
  // A dying worker's last notice says where it stood.
  read_notices();
  if (tag == kWorkerEnded && tree_ && tree_.worker().ended()) on_worker_death();
}

void Monitor::read_notices() {
  for (int count = 0; control_ && count < kNoticesAtOnce; ++count) {
    wire::Notice notice;
    sys::Packet packet =
        sys::receive_packet(control_.get(), std::as_writable_bytes(std::span(&notice, 1)),
                            checkpointer_.is_under_way() ? 1 : 0, MSG_DONTWAIT);
    if (packet.size < 0 && errno == EAGAIN) return;
    // An empty message has a sender, and the end has none.
    if (packet.size <= 0 && packet.sender == 0) {
      control_watch_ = {};
      return;
    }
    if (static_cast<std::size_t>(packet.size) != sizeof notice) continue;
    if (checkpointer_.is_under_way()) {
      if (checkpointer_.hear(notice, std::move(packet))) conclude_checkpoint();
    } else if (in_step() && packet.sender == tree_.worker().pid()) {
      if (notice.kind == wire::NoticeKind::kSample) {
        last_sample_ = notice;
        changed_.notify_all();
      }
      judge(step_event::Heard{notice});
    }
  }
}

void Monitor::on_worker_death() {
  worker_watch_ = {};
  if (checkpointer_.is_under_way()) conclude_checkpoint();
  if (in_step()) {
    judge(step_event::WorkerDied{});
  } else if (tree_) {
    lose_worker("the session's process was killed between steps");
  }
}

void Monitor::on_due(sys::Instant now) {
  const std::lock_guard lock(mutex_);
  if (step_.phase == StepPhase::kRunning) {
    watch_step(now);
  } else if (in_step()) {
    judge(
        step_event::TimePassed{step_.phase == StepPhase::kUnwinding && budget_.memory_runs_away()});
  } else if (!checkpointer_.is_under_way()) {
    if (tree_) watch_idleness(now);
  } else if (const auto next = checkpointer_.check(now)) {
    supervisor_.schedule(*this, *next);
  } else {
    conclude_checkpoint();
  }
}

// The next check may never have been scheduled, so the code must not go on.
void Monitor::on_failure(const char* what) {
  const std::lock_guard lock(mutex_);
  tree_.kill();
  surveying_ = false;
  if (in_step()) {
    judge(step_event::Aborted{{Cause::kUnsupervised}});
    step_.stop->detail = what;
  } else if (tree_) {
    if (checkpointer_.is_under_way()) conclude_checkpoint();
    lose_worker(std::string("the host failed to watch the session's process (") + what +
                "), and killed it");
  }
}

void Monitor::on_resumed(sys::Instant since, sys::Instant now) {
  const std::lock_guard lock(mutex_);
  if (in_step()) {
    budget_.discount(since, now);
    step_.deadline += now - since;
  }
  tree_.refreeze();
  checkpointer_.resume(now - since);
}

void Monitor::watch_step(sys::Instant now) {
  if (unattended_) budget_.set_held_up(unattended_->holds_up_worker(), now);
  if (auto stop = budget_.check(now)) {
    want_stop(std::move(*stop));
    return;
  }
  supervisor_.schedule(*this, budget_.next_check(now));
  if (budget_.limits().disk && !looking_at_disk_) watch_disk();
  if (!surveying_ && now >= tree_.survey().next_due) survey();
}

void Monitor::survey() {
  supervisor_.in_background(*this, [this, step = disk_.step(), surveyor = tree_.surveyor(),
                                    limit = budget_.limits().memory] {
    const Survey survey = surveyor->take(limit);
    const std::lock_guard lock(mutex_);
    surveying_ = false;
    if (step != disk_.step()) return;
    tree_.note(survey);
    if (survey.buffers + survey.child_memory == 0 || step_.phase != StepPhase::kRunning) return;
    if (auto stop = budget_.check_memory_after_step()) want_stop(std::move(*stop));
  });
  surveying_ = true;
}

void Monitor::watch_disk() {
  supervisor_.in_background(*this, [this, step = disk_.step(), children = tree_.child_threads()] {
    std::optional<Stop> stop;
    try {
      if (const auto growth = disk_.look_during(step, children)) stop = {Cause::kDisk, *growth};
    } catch (const std::exception& fault) {
      stop = {.cause = Cause::kUnsupervised, .detail = fault.what()};
    }
    const std::lock_guard lock(mutex_);
    looking_at_disk_ = false;
    if (stop && step == disk_.step()) want_stop(std::move(*stop));
  });
  looking_at_disk_ = true;
}

void Monitor::become_idle(std::uint64_t saved_memory) {
  supervisor_.schedule(*this, idle_.start(sys::Clock::now(), saved_memory));
}

void Monitor::watch_idleness(sys::Instant now) {
  const sys::Process& standby = checkpointer_.standby();
  const IdleWatch::Culprit culprit = idle_.check(tree_, standby, now);
  if (culprit == IdleWatch::Culprit::kWorker) {
    lose_worker("the session's process ran between steps, when it must be frozen, and was killed");
    return;
  }
  if (culprit == IdleWatch::Culprit::kStandby || (standby && standby.ended())) {
    checkpointer_.kill_standby();
  }
  supervisor_.schedule(*this, idle_.next_check());
}

}  // namespace stepbox::host
