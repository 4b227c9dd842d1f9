#include "host/session/file_tracker.h"

#include <algorithm>
#include <thread>

#include "host/session/explain_files.h"

namespace stepbox::host {
namespace {

constexpr std::uint64_t kLeastCopyBudget = std::uint64_t{1} << 30;
constexpr std::chrono::milliseconds kCatchUpDelay{2};

SessionFiles::Settings file_settings(Pool& pool, const SessionSettings& settings,
                                     std::uint64_t budget) {
  return {
      .scope = settings.rollback ? std::optional(settings.rollback_scope) : std::nullopt,
      .budget = budget,
      .make_folder = [&pool] { return pool.launcher().make_folder(); },
  };
}

}  // namespace

std::uint64_t copy_budget(const Limits& limits) {
  return std::max(kLeastCopyBudget, limits.disk.value_or(0));
}

FileTracker::FileTracker(Pool& pool, const SessionSettings& settings, const Workspace& workspace,
                         Monitor& monitor, DeferredWarnings& deferred)
    : supervisor_(pool.supervisor()),
      monitor_(monitor),
      deferred_(deferred),
      budget_(copy_budget(settings.limits)),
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

void FileTracker::begin_request() {
  restored_text_.clear();
  files_->begin(monitor_.holder(),
                files_->covers_all() ? monitor_.child_pids() : std::vector<pid_t>());
  is_in_request_ = true;
}

void FileTracker::note_changes() {
  if (std::exchange(is_in_request_, false)) changed_ = files_->end();
}

bool FileTracker::may_have_changed() {
  note_changes();
  return changed_.is_any || files_->holds_files();
}

void FileTracker::before_checkpoint() {
  note_changes();
  const bool had_hook = std::exchange(has_hook_, files_->wants_save());
  if (has_hook_) {
    monitor_.on_checkpoint([files = files_](Holder standby) { files->save_in_pause(standby); });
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
      Restoration done = files_->restore({standby_resumes, has_exited});
      restored_text_ = describe_restored_files(done);
      for (std::string& text : warn_of_unrestored_files(done, budget_, true)) {
        deferred_.warn({"files_not_restored", std::move(text)});
      }
      repairs_ = std::move(done.repairs);
      restore_fault_ = std::move(done.fault);
    } catch (const std::exception& fault) {
      restore_fault_ = fault.what();
      deferred_.warn({"files_not_restored",
                      "Some files may not have been put back: " + *restore_fault_ + "."});
    }
  }
  note_changes();
}

void FileTracker::set_repairs(RepairList repairs) {
  repairs_ = std::move(repairs);
  restore_fault_.reset();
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
