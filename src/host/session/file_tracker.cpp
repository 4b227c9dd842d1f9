#include "host/session/file_tracker.h"

#include <algorithm>
#include <thread>

#include "host/session/explain_files.h"

namespace stepbox::host {
namespace {

constexpr std::uint64_t kLeastCopyBudget = std::uint64_t{1} << 30;
// A killed worker takes that long only if it is stuck in a file system.
constexpr std::chrono::seconds kWriterExitWait{10};
constexpr std::chrono::milliseconds kCatchUpDelay{2};

SessionFiles::Settings file_settings(Pool& pool, const SessionSettings& settings,
                                     std::uint64_t budget) {
  return {
      .scope = settings.rollback ? std::optional(settings.rollback_scope) : std::nullopt,
      .budget = budget,
      .writes_outside = !settings.policy.write.empty() ||
                        !std::ranges::all_of(pool.protections(), &Protection::active),
      .make_folder = [&pool] { return pool.launcher().make_folder(); },
  };
}

}  // namespace

FileTracker::FileTracker(Pool& pool, const SessionSettings& settings, const Workspace& workspace,
                         Monitor& monitor, DeferredWarnings& deferred)
    : supervisor_(pool.supervisor()),
      monitor_(monitor),
      deferred_(deferred),
      budget_(std::max(kLeastCopyBudget, settings.limits.disk.value_or(0))),
      files_(std::make_shared<SessionFiles>(workspace.tracked(),
                                            file_settings(pool, settings, budget_))) {
  if (!workspace.is_private() && settings.rollback) catch_up_in_background();
}

void FileTracker::note_host_write() {
  if (files_->covers_all()) catch_up_in_background();
}

void FileTracker::catch_up_in_background() {
  if (is_catch_up_due_->exchange(true)) return;
  supervisor_.in_background(monitor_, [files = files_, is_due = is_catch_up_due_] {
    // Writes often come in a row, and each round has a cost of its own.
    std::this_thread::sleep_for(kCatchUpDelay);
    files->catch_up(*is_due);
  });
}

void FileTracker::begin_request(bool is_fresh) {
  restored_text_.clear();
  files_->begin(monitor_.pids(), is_fresh);
  is_in_request_ = true;
}

void FileTracker::note_changes() {
  if (std::exchange(is_in_request_, false)) changed_ = files_->end();
}

void FileTracker::before_checkpoint() {
  note_changes();
  const pid_t worker = monitor_.pids().worker;
  const bool had_hook = std::exchange(has_hook_, files_->wants_save(worker));
  if (has_hook_) {
    monitor_.on_checkpoint(
        [files = files_, worker](pid_t standby) { files->save_in_pause({worker, standby}); });
  } else if (had_hook) {
    monitor_.on_checkpoint(nullptr);
  }
}

void FileTracker::restore(bool standby_resumes) {
  repairs_ = {};
  restore_fault_.reset();
  if (is_in_request_ && files_->covers_any()) {
    const bool has_exited = monitor_.await_killed_worker(sys::Clock::now() + kWriterExitWait);
    try {
      Restoration done = files_->restore(standby_resumes ? monitor_.pids().standby : 0, has_exited);
      restored_text_ = describe_restored_files(done);
      for (std::string& text : warn_of_unrestored_files(done, budget_)) {
        deferred_.warn({"files_not_restored", std::move(text)});
      }
      repairs_ = std::move(done.repairs);
    } catch (const std::exception& fault) {
      restore_fault_ = fault.what();
      deferred_.warn({"files_not_restored",
                      "Some files may not have been put back: " + *restore_fault_ + "."});
    }
  }
  note_changes();
}

void FileTracker::send_repairs(int control) {
  if (restore_fault_) throw SandboxError("the saved state may disagree with its open files");
  std::exchange(repairs_, {}).send(control);
}

void FileTracker::end_request(Outcome* step) {
  note_changes();
  ChangedFiles changed = std::exchange(changed_, {});
  if (step == nullptr) return;
  for (std::string& text : warn_of_unlisted_files(changed)) {
    step->warnings.push_back({"files_unlisted", std::move(text)});
  }
  step->report.files = std::move(changed.listed);
}

}  // namespace stepbox::host
