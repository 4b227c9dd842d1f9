// Monitor: taking checkpoints, and promoting the standby.

#include "host/process/monitor.h"

namespace stepbox::host {
namespace {

Warning no_checkpoint(const std::string& reason) {
  return {"no_checkpoint", "No checkpoint could be taken before this step (" + reason +
                               "), so it could not be rolled back."};
}

}  // namespace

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
    before_next_request([hook = checkpoint_hook_, standby = current_holder()] { hook(standby); });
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

void Monitor::await_quiet() {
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
      idle_report_.warnings.push_back(
          {"children_ended", "The loss of the session's process also ended " + *ended + "."});
    }
  }
  idle_report_.lost_standby = checkpointer_.is_lost();
  return std::exchange(idle_report_, {});
}

void Monitor::on_checkpoint(std::function<void(Holder)> hook) {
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

Holder Monitor::holder() {
  const std::lock_guard lock(mutex_);
  return current_holder();
}

std::uint64_t Monitor::memory() {
  const std::lock_guard lock(mutex_);
  return budget_.memory();
}

bool Monitor::freeze_children() {
  const std::lock_guard lock(mutex_);
  const bool has_children = tree_ && tree_.may_have_children();
  if (has_children) tree_.freeze();
  return has_children;
}

void Monitor::thaw_jobs() {
  const std::lock_guard lock(mutex_);
  if (tree_ && tree_.keeps_jobs() && !in_step()) tree_.children()->thaw();
}

std::shared_ptr<KeptStandby> Monitor::keep_standby() {
  const std::lock_guard lock(mutex_);
  if (closed_) throw std::invalid_argument("the session is closed");
  return supervisor_.make<KeptStandby>(checkpointer_.hand_over(), tree_.gate());
}

void Monitor::install_standby(Standby standby, std::shared_ptr<SyscallGate> gate) {
  const std::lock_guard lock(mutex_);
  if (!tree_.gate()) tree_.join(std::move(gate));
  checkpointer_.install(std::move(standby));
  if (closed_) kill_processes();
}

std::optional<std::string> Monitor::kill_worker() {
  std::unique_lock lock(mutex_);
  release_worker();
  return end_children(lock, tree_.children(), true);
}

std::vector<std::string> Monitor::child_names() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Children> children = tree_.children();
  lock.unlock();
  return children ? children->names() : std::vector<std::string>{};
}

std::vector<pid_t> Monitor::child_pids() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Children> children = tree_.may_have_children() ? tree_.children() : nullptr;
  lock.unlock();
  if (!children) return {};
  children->scan();
  return children->live_threads();
}

bool Monitor::await_killed_worker(sys::Instant deadline) {
  std::unique_lock lock(mutex_);
  const sys::Process worker = tree_.take_released();
  lock.unlock();
  return !worker || sys::wait_readable(worker.fd(), deadline);
}

std::optional<Monitor::PromotedStandby> Monitor::promote(const wire::LinkEnds& far,
                                                         wire::Promotion reason) {
  const std::lock_guard lock(mutex_);
  std::optional<Standby> standby = checkpointer_.promote(far, reason);
  if (!standby) return std::nullopt;
  return PromotedStandby{std::move(*standby), tree_.gate(), reason};
}

}  // namespace stepbox::host
