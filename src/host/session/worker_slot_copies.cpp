// WorkerSlot: standbys that go to a fork or a checkpoint, and those that come from one.

#include "host/session/explain.h"
#include "host/session/explain_standby.h"
#include "host/session/worker_slot.h"
#include "wire/copy_ahead.h"

namespace stepbox::host {
namespace {

constexpr const char* kNoCopy = "no copy of its process could be made";

}  // namespace

std::optional<Loss> WorkerSlot::require_standby() {
  if (monitor_->standby_state() == StandbyState::kNone) {
    take_checkpoint(true);
    await_checkpoint();
  }
  return deferred_.loss();
}

// Forks

std::optional<Error> WorkerSlot::prepare_fork(bool is_only_read) {
  ensure_ready();
  if (!pool_.can_fork()) return fork_refusal(Pool::why_no_forks());
  if (const auto loss = require_standby()) return loss->error();
  const auto obstacle = obstacle_to_fork(monitor_->standby_contents());
  if (!is_only_read) return obstacle ? std::optional(fork_refusal(*obstacle)) : std::nullopt;
  if (!obstacle && !restores_python_threads(monitor_->standby_contents())) return std::nullopt;
  take_checkpoint(true, true);
  await_checkpoint();
  if (monitor_->standby_state() != StandbyState::kNone) return std::nullopt;
  renew_standby(true);
  return fork_refusal(kNoCopy);
}

std::optional<Error> WorkerSlot::fork_into(WorkerSlot& child, bool is_only_read) {
  wire::Link link;
  auto promoted = monitor_->promote(link.far, wire::Promotion::kFork);
  if (!promoted) return fork_refusal(kNoCopy);
  link.far = {};
  // The files are to be read as they are now.
  if (is_only_read &&
      (monitor_->freeze_children() || promoted->standby.contents.has_active_threads())) {
    is_standby_due_ = true;
    child.frozen_parent_ = monitor_;
  } else {
    renew_standby(true);
  }
  if (const auto names = monitor_->child_names(); !names.empty()) {
    child.deferred_.warn(
        {"not_in_checkpoint",
         "This session is a fork, and the session that it was made from keeps its " +
             list_children(names) + ". Here they count as killed."});
  }
  child.take_over(std::move(*promoted), std::move(link.near));
  return std::nullopt;
}

// Checkpoints

std::optional<Error> WorkerSlot::prepare_to_keep() {
  const bool may_have_copied_ahead = !std::exchange(shares_pages_, true);
  ensure_ready();
  if (!pool_.can_fork()) return checkpoint_failure(Pool::why_no_forks());
  // Its standby and the worker would then hold the same data twice, and for as long as it is kept.
  if (may_have_copied_ahead && monitor_->memory() >= wire::kCopyAheadThreshold) {
    take_checkpoint(true);
    await_checkpoint();
  }
  if (const auto loss = require_standby()) return loss->error();
  if (monitor_->standby_state() == StandbyState::kNone) return checkpoint_failure(kNoCopy);
  monitor_->freeze_children();
  files_.suspect_held_files();
  return std::nullopt;
}

std::shared_ptr<KeptStandby> WorkerSlot::keep_standby() {
  std::shared_ptr<KeptStandby> kept = monitor_->keep_standby();
  is_standby_due_ = true;
  kept->order_copy();
  return copy_source_ = kept;
}

void WorkerSlot::install_copy() {
  const std::shared_ptr<KeptStandby> source = std::exchange(copy_source_, nullptr);
  if (const auto failure = source->await_copy()) {
    if (!due_promotion_) return;
    discard();
    deferred_.lose({"the checkpoint could not be restored (" + *failure + ")"});
  } else if (Standby copy = source->take_copy()) {
    monitor_->install_standby(std::move(copy), source->gate());
    is_standby_due_ = false;
  }
}

void WorkerSlot::drop_copy() {
  if (copy_source_) std::exchange(copy_source_, nullptr)->drop_copy();
  due_promotion_.reset();
}

void WorkerSlot::prepare_to_restore(KeptStandby& kept) {
  if (copy_source_) install_copy();
  monitor_->await_quiet();
  kept.order_copy();
}

bool WorkerSlot::end_for_restore(std::vector<Warning>& warnings) {
  // A worker whose threads are all parked writes nothing more, and a large one is slow to exit.
  const bool is_still = monitor_->standby_state() == StandbyState::kComplete && !due_promotion_ &&
                        files_.suspect_held_files();
  connection_.reset();
  if (const auto ended = monitor_->kill_worker()) {
    warnings.push_back({"children_ended", "Going back to a checkpoint ended " + *ended + "."});
  }
  const bool has_gone =
      is_still || monitor_->await_killed_worker(sys::Clock::now() + kWriterExitWait);
  discard();
  return has_gone;
}

// The copy is promoted only for the next request, since its threads would go on at once.
void WorkerSlot::resume_from(std::shared_ptr<KeptStandby> kept, RepairList repairs) {
  // It finds those files by their paths, which the host may change meanwhile.
  const bool must_hurry = !repairs.is_empty();
  files_.set_repairs(std::move(repairs));
  copy_source_ = std::move(kept);
  due_promotion_ = wire::Promotion::kRestore;
  if (!must_hurry) return;
  install_copy();
  try {
    if (due_promotion_) promote_or_lose();
  } catch (const std::system_error&) {
    return;  // The next request tries again.
  }
}

}  // namespace stepbox::host
