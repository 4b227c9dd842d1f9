#include "host/workspace/file_rollback.h"

#include <algorithm>

#include "host/workspace/file_names.h"
#include "sys/beneath.h"

namespace stepbox::host {
namespace {

// A mapped file of up to this size is compared before each step, in case the host writes to it.
constexpr std::uint64_t kCheapToCompare = std::uint64_t{1} << 20;

std::string main_of(const std::string& path) { return std::string(main_file_of(path)); }

bool is_folder(const std::optional<Entry>& entry) { return entry && entry->status.is_folder(); }

}  // namespace

FileRollback::FileRollback(TrackedFolder& folder, ChangeLog& log, RollbackScope scope,
                           CopyStore::MakeFolder make_folder, std::uint64_t budget)
    : folder_(folder), log_(log), copies_(std::move(make_folder), budget) {
  if (scope == RollbackScope::kAll) tree_.emplace(folder_, copies_);
}

// Saving

void FileRollback::list_files_of(pid_t standby) {
  const std::vector<HeldFile> earlier = std::exchange(held_, {});
  holder_ = standby;
  has_new_holder_ = true;
  is_unchecked_ = false;
  if (standby == 0) return;
  auto files = list_held_files(standby, folder_.root());
  is_unchecked_ = !files;
  if (!files) return;
  for (HeldFile& file : *files) {
    if (!file.needs_saving()) continue;
    // /proc goes on naming the link by which a file was opened, and not one that a rollback made.
    const auto known =
        file.has_name ? earlier.end() : std::ranges::find_if(earlier, [&](const HeldFile& other) {
          return other.has_name && file.is(other.status.id);
        });
    if (known != earlier.end() && known->find(folder_.root().open().get(), 0)) {
      file.path = known->path;
      file.status.id = known->status.id;
      file.has_name = true;
    }
    held_.push_back(std::move(file));
  }
}

void FileRollback::suspect_held_files() {
  for (const HeldFile& file : held_) {
    if (file.is_inside && file.has_name) folder_.index().suspect(file.path);
  }
}

void FileRollback::save(bool starts_step) {
  bool is_shared = false;
  {
    const auto lock = folder_.lock();
    FileIndex& index = folder_.index();
    index.refresh(tree_ ? FileIndex::Effort::kThorough : FileIndex::Effort::kQuick);
    if (starts_step) index.await_distinct_times();
    const Changes changes = std::exchange(log_.changes, {});
    log_.is_in_step = starts_step;
    log_.is_continuous = tree_ || !held_.empty();
    if (tree_) tree_->note_changes(changes);
    is_shared = folder_.users() > 1;
  }
  has_saved_ = true;
  const bool has_held_work = !held_.empty() || has_new_holder_;
  if (!has_held_work && !(tree_ && tree_->has_work())) return;
  const sys::Fd root = held_.empty() && !tree_ ? sys::Fd() : folder_.root().open();
  save_held_files(root.get(), is_shared);
  if (tree_) tree_->renew_copies(root.get());
}

void FileRollback::save_held_files(int root, bool is_shared) {
  named_.clear();
  std::set<sys::FileId> ids;
  std::vector<std::string> side_files;
  for (HeldFile& file : held_) {
    // The host may have moved or replaced it since it was listed.
    file.has_name = file.has_name && file.find(root, 0);
    if (!file.is_inside) continue;
    ids.insert(file.status.id);
    if (file.has_name) note_names(root, file);
  }
  for (const auto& [path, entry] : named_) {
    if (entry && entry->status.is_file() && ids.insert(entry->status.id).second) {
      side_files.push_back(path);
    }
  }
  copies_.set_open(std::move(ids));
  copies_.discard_unused();

  const bool has_run = std::exchange(has_new_holder_, false);
  const bool hides_writes = has_run && !held_.empty() && hides_mapped_writes(root);
  for (HeldFile& file : held_) {
    const sys::Fd handle = file.find(root, holder_);
    if (!handle) continue;
    const bool may_be_written = has_run || is_shared || file.status.space <= kCheapToCompare;
    if (file.is_inside) {
      copies_.renew(handle.get(), {.must_compare = hides_writes ||
                                                   (file.has_writable_mapping() && may_be_written),
                                   .keeps_link = file.has_name});
    }
    file.status = sys::status_of(handle).value_or(file.status);
    // With no copy to compare, only its time can show that the step has changed it.
    if (!copies_.has(file.status.id)) sys::await_next_tick(file.status.changed);
  }
  for (const std::string& path : side_files) copies_.renew(sys::find_entry(root, path).get(), {});
}

void FileRollback::note_names(int root, const HeldFile& file) {
  const auto note = [&](const std::string& path) {
    const sys::Fd folder = sys::find_folder(root, sys::parent_of(path));
    auto entry = read_entry(folder.get(), sys::name_of(path));
    return (entry || errno == ENOENT) && named_.try_emplace(path, std::move(entry)).second;
  };
  note(file.path);
  for (const std::string_view suffix : kSideFileSuffixes) {
    if (file.is_writable() && main_file_of(file.path) == file.path) {
      note(file.path + std::string(suffix));
    }
  }
  for (std::string_view above = sys::parent_of(file.path);
       !above.empty() && note(std::string(above));) {
    above = sys::parent_of(above);
  }
}

// Restoring

Restoration FileRollback::restore(pid_t standby, bool has_worker_exited) {
  Restoration result{.is_unchecked = is_unchecked_};
  const auto lock = folder_.lock();
  FileIndex& index = folder_.index();
  const sys::Fd root = folder_.root().open();
  suspect_held_files();
  index.refresh(tree_ ? FileIndex::Effort::kThorough : FileIndex::Effort::kQuick);

  Failures doubts;
  Failures broken = find_broken_files(root.get(), standby, doubts);
  RestorePlan plan;
  if (!has_worker_exited || !root) {
    for (const HeldFile& file : held_) broken.emplace(main_of(file.path), NotRestored::kFailed);
  }
  for (int round = 0; has_worker_exited && root && round < kRestoreRounds; ++round) {
    const bool is_last_round = !index.is_over_capacity();
    result.failures.clear();
    plan = make_plan(root.get(), broken, result);
    if (round == 0) unshare_new_names(root.get(), plan);
    result.failures.merge(restore_tree(root.get(), plan, copies_));
    if (result.is_whole && !is_last_round) index.suspect_all();
    index.refresh(FileIndex::Effort::kQuick);
    if (!result.is_whole || is_last_round) break;
  }
  settle_held_files(root.get(), standby, plan, std::move(broken), result);
  index.refresh(FileIndex::Effort::kQuick);
  forget_restored(plan, result.failures);
  result.failures.merge(doubts);
  for (const std::string& path : index.partial_folders()) {
    if (result.is_whole) result.failures.emplace(path, NotRestored::kUnknown);
  }
  return result;
}

Failures FileRollback::find_broken_files(int root, pid_t standby, Failures& doubts) const {
  Failures broken;
  for (const auto& [path, entry] : named_) {
    const auto change = log_.changes.find(path);
    if (change != log_.changes.end() && change->second.author != Change::Author::kStep &&
        !is_folder(entry)) {
      broken.emplace(main_of(path), NotRestored::kShared);
    }
  }
  for (const HeldFile& file : held_) {
    if (copies_.has(file.status.id)) continue;
    const NotRestored reason = !file.is_inside                        ? NotRestored::kOutside
                               : copies_.is_too_large(file.status.id) ? NotRestored::kTooLarge
                                                                      : NotRestored::kFailed;
    const auto now = sys::status_of(file.find(root, standby));
    const auto change = file.has_name ? log_.changes.find(file.path) : log_.changes.end();
    if ((change != log_.changes.end() && change->second.was_written) ||
        (now ? !now->has_content_of(file.status) : file.status.id.device != 0)) {
      broken.emplace(main_of(file.path), reason);
    } else if (file.has_writable_mapping() && main_file_of(file.path) == file.path) {
      // Writes to a page that is dirty already leave no sign.
      doubts.emplace(file.path, reason);
    }
  }
  return broken;
}

RestorePlan FileRollback::make_plan(int root, const Failures& broken, Restoration& result) const {
  RestorePlan plan;
  result.is_whole = tree_ && tree_->can_restore(log_.changes);
  result.was_too_many = tree_ && !result.is_whole;
  if (result.is_whole) tree_->plan(log_.changes, true, plan, result.failures);
  for (const auto& [path, entry] : named_) plan[path].entry = entry;

  const bool hides_writes = hides_mapped_writes(root);
  for (const HeldFile& file : held_) {
    if (file.has_name && copies_.has(file.status.id) && plan.contains(file.path)) {
      plan[file.path].must_compare |= hides_writes || file.has_writable_mapping();
    }
  }
  // A journal that went back without its database would ruin it. A file that has no copy stays in
  // the plan, which can do no more than move it back.
  std::erase_if(plan, [&](const auto& one) {
    const auto reason = broken.find(main_of(one.first));
    const std::optional<Entry>& entry = one.second.entry;
    return reason != broken.end() &&
           (reason->second == NotRestored::kShared || !entry || copies_.has(entry->status.id));
  });
  return plan;
}

// A name that the step gave to an open file must keep what the step wrote, while the inode goes
// back.
void FileRollback::unshare_new_names(int root, const RestorePlan& plan) const {
  std::set<sys::FileId> going_back;
  for (const HeldFile& file : held_) {
    if (copies_.has(file.status.id) && plan.contains(file.path)) going_back.insert(file.status.id);
  }
  for (const auto& [path, change] : log_.changes) {
    const Entry* now = folder_.index().find(path);
    if (now != nullptr && going_back.contains(now->status.id) && !plan.contains(path) &&
        !(change.before && change.before->status.id == now->status.id)) {
      unshare_file(root, path);
    }
  }
}

void FileRollback::settle_held_files(int root, pid_t standby, const RestorePlan& plan,
                                     Failures broken, Restoration& result) const {
  for (const auto& [path, reason] : result.failures) {
    if (named_.contains(path)) broken.emplace(main_of(path), reason);
  }
  std::map<sys::FileId, std::string> moved;
  for (const auto& [path, target] : plan) {
    if (standby == 0 || !target.entry || result.failures.contains(path)) continue;
    const auto now = sys::status_of(sys::find_entry(root, path));
    if (now && now->id != target.entry->status.id) {
      moved.emplace(target.entry->status.id, folder_.root().path() + "/" + path);
    }
  }
  for (const HeldFile& file : held_) {
    const sys::FileId& id = file.status.id;
    const std::string main = main_of(file.path);
    if (standby != 0 && !broken.contains(main) && copies_.has(id) && !file.has_name) {
      const sys::Fd handle = file.find(root, standby);
      if (!handle || !copies_.put_back(id, handle.get(), true)) {
        broken.emplace(main, NotRestored::kFailed);
      }
    }
  }
  for (const HeldFile& file : held_) {
    const std::string main = main_of(file.path);
    if (const auto reason = broken.find(main); reason != broken.end()) {
      result.failures.erase(file.path);
      result.failures.insert_or_assign(main, reason->second);
      if (standby != 0 && result.repairs.revoke(file)) result.revoked.insert(main);
      moved.erase(file.status.id);
    } else if (file.is_inside && file.has_name && main == file.path &&
               (copies_.has(file.status.id) || !file.has_writable_mapping())) {
      result.open_files.push_back(file.path);
    }
  }
  std::ranges::sort(result.open_files);
  result.repairs.reopen(standby, folder_.root(), moved);
}

// What is back is no change of the step's, but its copy still has to be renewed.
void FileRollback::forget_restored(const RestorePlan& plan, const Failures& failures) {
  for (auto& [path, change] : log_.changes) {
    const Entry* now = folder_.index().find(path);
    if (now != nullptr && plan.contains(path) && !failures.contains(path) && plan.at(path).entry) {
      change = {.before = *now};
    }
  }
  // The kernel tells of some changes to a deleted file under its old name, which may be in new use.
  for (const HeldFile& file : held_) {
    const auto change = log_.changes.find(file.path);
    if (!file.has_name && change != log_.changes.end()) change->second.was_written = false;
  }
}

}  // namespace stepbox::host
