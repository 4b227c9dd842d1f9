#include "host/workspace/session_files.h"

#include "host/workspace/file_names.h"

namespace stepbox::host {

SessionFiles::SessionFiles(std::shared_ptr<TrackedFolder> folder, Settings settings)
    : covers_all_(settings.scope == RollbackScope::kAll), folder_(std::move(folder)) {
  if (settings.scope) {
    rollback_.emplace(*folder_, log_, *settings.scope, std::move(settings.make_folder),
                      settings.budget);
  }
  const auto lock = folder_->lock();
  folder_->add(log_);
}

void SessionFiles::close() {
  if (rollback_) rollback_->cancel();
  const std::lock_guard lock(mutex_);
  if (!folder_) return;
  rollback_.reset();
  {
    const auto folder_lock = folder_->lock();
    folder_->remove(log_);
  }
  folder_.reset();
}

void SessionFiles::catch_up(std::atomic<bool>& is_due) {
  const std::lock_guard lock(mutex_);
  is_due = false;
  if (rollback_ && !may_be_undone_) rollback_->save(false);
}

void SessionFiles::note_worker(pid_t worker) {
  const auto folder_lock = folder_->lock();
  log_.worker = worker;
}

void SessionFiles::begin(Holder standby, const std::vector<pid_t>& children) {
  const std::lock_guard lock(mutex_);
  may_be_undone_ = true;
  if (rollback_) {
    rollback_->note_holder(standby);
    rollback_->note_children(children);
    rollback_->save(true);
  }
  const auto folder_lock = folder_->lock();
  FileIndex& index = folder_->index();
  if (!rollback_) {
    index.refresh(FileIndex::Effort::kQuick);
    index.await_distinct_times();
    log_ = {.is_in_step = true, .worker = log_.worker};
  }
  was_over_capacity_ = index.is_over_capacity();
  began_at_ = sys::file_clock();
}

ChangedFiles SessionFiles::end() {
  const std::lock_guard lock(mutex_);
  const auto folder_lock = folder_->lock();
  if (rollback_) rollback_->suspect_held_files();
  folder_->index().refresh(FileIndex::Effort::kQuick);
  log_.is_in_step = false;
  ChangedFiles changed = list_changes();
  const bool is_over = folder_->index().is_over_capacity();
  changed.is_any = !log_.changes.empty();
  changed.has_overflowed = !std::exchange(has_told_of_overflow_, is_over) && is_over;
  if (!log_.is_continuous) log_.changes.clear();
  return changed;
}

std::uint64_t SessionFiles::growth() {
  const auto folder_lock = folder_->lock();
  folder_->index().refresh(FileIndex::Effort::kQuick);
  return folder_->index().growth();
}

ChangedFiles SessionFiles::list_changes() const {
  const FileIndex& index = folder_->index();
  const auto is_or_was_there = [&](const std::string& path) {
    return index.find(path) != nullptr || log_.changes.contains(path);
  };
  ChangedFiles changed;
  for (const auto& [path, change] : log_.changes) {
    const Entry* now = index.find(path);
    const bool was_file = change.before && change.before->status.is_file();
    const bool is_file = now != nullptr && now->status.is_file();
    if ((!was_file && !is_file) || !change.is_real(now) || is_by_product(path)) continue;
    if (is_kept_by_tool(path, is_or_was_there)) continue;
    const std::string main(main_file_of(path));
    if (main != path && is_or_was_there(main)) continue;
    // An old file that there was no room for until now.
    if (was_over_capacity_ && !was_file && now->status.changed < began_at_) continue;
    if (++changed.count > kMaxListedChanges) continue;
    using Kind = FileChange::Kind;
    const Kind kind = !is_file ? Kind::kDeleted : was_file ? Kind::kModified : Kind::kCreated;
    changed.listed.push_back({path, kind, is_file ? now->status.size : 0});
  }
  return changed;
}

bool SessionFiles::wants_save() {
  const std::lock_guard lock(mutex_);
  if (!rollback_) return false;
  if (rollback_->holds_files() || (covers_all_ && !rollback_->has_saved())) return true;
  const auto folder_lock = folder_->lock();
  if (covers_all_ && (!log_.changes.empty() || folder_->index().may_have_missed())) return true;
  may_be_undone_ = false;
  return false;
}

void SessionFiles::save_in_pause(Holder standby) {
  const std::lock_guard lock(mutex_);
  if (!rollback_) return;
  rollback_->note_holder(standby);
  rollback_->save(false);
  may_be_undone_ = false;
}

bool SessionFiles::suspect_files_of(Holder standby) {
  const std::lock_guard lock(mutex_);
  if (!rollback_ || standby.pid == 0) return false;
  rollback_->note_holder(standby);
  const auto folder_lock = folder_->lock();
  rollback_->suspect_held_files();
  return !rollback_->is_unchecked();
}

bool SessionFiles::holds_files() {
  const std::lock_guard lock(mutex_);
  return rollback_ && rollback_->holds_files();
}

Restoration SessionFiles::restore(RestoreTerms terms) {
  const std::lock_guard lock(mutex_);
  return rollback_->restore(terms);
}

}  // namespace stepbox::host
