#include "host/session/checkpoints.h"

#include <stdexcept>

#include "host/session/explain.h"
#include "host/session/explain_files.h"
#include "host/session/explain_standby.h"
#include "sys/scope_exit.h"

namespace stepbox::host {

Checkpoints::Checkpoints(Pool& pool, const Limits& limits, SessionState& state,
                         DeferredWarnings& deferred, WorkerSlot& worker)
    : pool_(pool), limits_(limits), state_(state), deferred_(deferred), worker_(worker) {}

std::variant<CheckpointId, Error> Checkpoints::take(const Workspace& workspace) {
  const std::lock_guard files_lock(files_mutex_);
  if (kept_.size() >= limits_.checkpoints.value_or(UINT64_MAX)) {
    throw std::invalid_argument("the session holds " + std::to_string(kept_.size()) +
                                " checkpoints, which is its limit (Limits.checkpoints). Discard "
                                "one first");
  }
  if (auto refusal = worker_.prepare_to_keep()) return std::move(*refusal);
  if (!files_) {
    files_.emplace(
        workspace.tracked(), [this] { return pool_.launcher().make_folder(); },
        copy_budget(limits_));
  }
  FileRollback& files = **files_;
  files.note_holder(worker_.monitor().holder());
  files.note_children(worker_.monitor().child_pids());
  {
    const auto folder_lock = workspace.tracked()->lock();
    workspace.tracked()->index().suspect_linked();
  }
  files.save(false);
  if (!files.is_saved()) return checkpoint_failure("the host could not read the session's files");

  Kept kept{nullptr, state_, worker_.monitor().child_names(), files.holds_any_file()};
  kept.standby = worker_.keep_standby();
  files.keep(++last_id_);
  const std::lock_guard lock(mutex_);
  if (is_killed_) kept.standby->kill();
  last_used_ = kept.standby;
  kept_.emplace(last_id_, std::move(kept));
  return last_id_;
}

std::variant<std::vector<std::string>, Error> Checkpoints::restore(CheckpointId id) {
  const std::lock_guard files_lock(files_mutex_);
  const auto found = kept_.find(id);
  if (found == kept_.end()) throw std::invalid_argument("the checkpoint has been discarded");
  const Kept& kept = found->second;
  if (const auto path = (*files_)->find_file_in_use(id, worker_.own_worker())) {
    return restore_failure("another session in this workspace, such as a fork, has " +
                           quoted_path(*path) +
                           " open for writing. Close that session or the file");
  }
  worker_.prepare_to_restore(*kept.standby);
  // While it forks, it opens its files again. Otherwise the copy can be made as the files go back.
  if (kept.holds_files || !kept.standby->is_alive()) {
    if (const auto failure = kept.standby->await_copy()) return restore_failure(*failure);
  }
  {
    const std::lock_guard lock(mutex_);
    last_used_ = kept.standby;
  }
  try {
    for (const Warning& warning : warnings_) deferred_.withdraw(warning);
    warnings_ = go_back(id, kept);
    std::vector<std::string> texts;
    for (const Warning& warning : warnings_) {
      deferred_.warn(warning);
      texts.push_back(warning.text);
    }
    if (const auto loss = deferred_.loss()) return loss->error();
    return texts;
  } catch (const std::exception& fault) {
    kept.standby->drop_copy();
    worker_.discard();
    deferred_.lose({std::string("a checkpoint could not be restored (") + fault.what() + ")"});
    return deferred_.loss()->error();
  }
}

std::vector<Warning> Checkpoints::go_back(CheckpointId id, const Kept& kept) {
  std::vector<Warning> warnings;
  const bool has_gone = worker_.end_for_restore(warnings);
  Restoration files = (*files_)->restore_kept(id, {true, has_gone, false});
  for (std::string& text : warn_of_unrestored_files(files, copy_budget(limits_), false)) {
    warnings.push_back({"files_not_restored", std::move(text)});
  }
  if (files.fault) {
    for (Warning& warning : warnings) deferred_.warn(std::move(warning));
    throw SandboxError(*files.fault);
  }
  for (std::string& text :
       promotion_warnings(kept.standby->contents(), wire::Promotion::kRestore)) {
    warnings.push_back({"not_in_checkpoint", std::move(text)});
  }
  if (!kept.children.empty()) {
    warnings.push_back({"not_in_checkpoint", "The checkpoint does not have the " +
                                                 list_children(kept.children) +
                                                 ". Start again what is still needed."});
  }
  const SetupLog setup = std::exchange(state_, kept.state).setup;
  state_.last_effect = Effect::kSetup;
  deferred_.forget_loss();
  // If this fails, the front goes on with the tools and variables that it last gave.
  const sys::ScopeExit undo([&, failures = std::uncaught_exceptions()] {
    if (std::uncaught_exceptions() > failures || deferred_.loss()) state_.setup = setup;
  });
  worker_.resume_from(kept.standby, std::move(files.repairs));
  return warnings;
}

void Checkpoints::discard(CheckpointId id) {
  const std::lock_guard files_lock(files_mutex_);
  std::unique_lock lock(mutex_);
  const auto gone = kept_.extract(id);
  lock.unlock();
  if (!gone) return;
  gone.mapped().standby->retire();
  (*files_)->discard(id);
}

void Checkpoints::kill() {
  const std::lock_guard lock(mutex_);
  is_killed_ = true;
  for (const auto& [id, kept] : kept_) kept.standby->kill();
  // It may have been discarded, and still be making a copy.
  if (const auto last = last_used_.lock()) last->kill();
}

void Checkpoints::close() {
  const std::scoped_lock lock(files_mutex_, mutex_);
  kept_.clear();
  files_.reset();
}

}  // namespace stepbox::host
