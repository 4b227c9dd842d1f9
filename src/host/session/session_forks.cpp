// A session's forks: for the user, for one program, and to save the session from.

#include "host/session/explain.h"
#include "host/session/session.h"

namespace stepbox::host {

Session::Forked Session::fork(bool is_disposable) {
  const auto in_use = use();
  if (auto refusal = worker_.prepare_fork()) return std::move(*refusal);
  SessionSettings settings = settings_;
  if (is_disposable) {
    if (!fork_workspace_) {
      fork_workspace_ = std::make_shared<ForkWorkspace>(
          workspace_->tracked(), [pool = pool_] { return pool->launcher().make_folder(); },
          limits().disk.value_or(UINT64_MAX / 4));
    }
    if (const char* obstacle = fork_workspace_->obstacle()) return fork_refusal(obstacle);
    settings.rollback = false;
  }
  return fork_with(std::move(settings), is_disposable);
}

Session::Forked Session::fork_to_read() {
  const auto in_use = use();
  if (auto refusal = worker_.prepare_fork(true)) return std::move(*refusal);
  SessionSettings settings = settings_;
  settings.rollback = false;
  // The fork holds both the variables and their pickle.
  if (settings.limits.memory) *settings.limits.memory *= 2;
  return fork_with(std::move(settings), false);
}

Session::Forked Session::fork_with(SessionSettings settings, bool is_disposable) {
  const auto child =
      own(new Session(pool_, std::move(settings), workspace_, worker_.monitor().fork_disk_meter()));
  const auto in_use = child->use();
  child->state_ = state_;
  child->state_.last_change_was_step = false;
  child->script_file_ = script_file_;
  if (is_disposable) child->restorer_.emplace(fork_workspace_);
  if (auto refusal = worker_.fork_into(child->worker_)) return std::move(*refusal);
  return child;
}

}  // namespace stepbox::host
