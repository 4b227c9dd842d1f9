#include "host/workspace/snapshot.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>

#include "sys/beneath.h"

namespace stepbox::host {

bool hides_mapped_writes(int fd) {
  struct statfs facts{};
  return ::fstatfs(fd, &facts) != 0 || facts.f_type == TMPFS_MAGIC;
}

void WholeTree::note_changes(const Changes& changes) {
  const FileIndex& index = folder_.index();
  const auto note = [&](const std::string& path, const Entry* entry) {
    const bool is_file = entry != nullptr && entry->status.is_file();
    has_changes_ = true;
    const bool can_be_linked = entry != nullptr && !entry->status.is_folder();
    copies_.set_name(path, can_be_linked ? &entry->status.id : nullptr);
    if (is_file) stale_.push_back(path);
  };
  was_over_capacity_ = index.is_over_capacity();
  lacks_watches_ = index.lacks_watches();
  if (std::exchange(has_saved_, true)) {
    for (const auto& [path, change] : changes) note(path, index.find(path));
  } else {
    for (const auto& [path, entry] : index.entries()) note(path, &entry);
  }
}

void WholeTree::renew_copies(int root) {
  const bool must_compare = !stale_.empty() && hides_mapped_writes(root);
  has_changes_ = false;
  // First, to make room.
  copies_.discard_unused();
  std::ranges::move(copies_.unsettled_names(), std::back_inserter(stale_));
  std::ranges::sort(stale_);
  stale_.erase(std::unique(stale_.begin(), stale_.end()), stale_.end());
  for (const std::string& path : std::exchange(stale_, {})) {
    if (const sys::Fd handle = sys::find_entry(root, path)) {
      copies_.renew(handle.get(), {.must_compare = must_compare});
    } else {
      // A copy that cannot be renewed must not be put back.
      copies_.set_name(path, nullptr);
    }
  }
  copies_.discard_unused();
  // Neither an event nor a time would tell of such a write.
  if (lacks_watches_ && hides_mapped_writes(root)) copies_.unsettle_all();
}

bool WholeTree::can_restore(const Changes& changes) const {
  // What such a folder held would look new, and be deleted.
  const auto was_partial = [](const auto& one) {
    return one.second.before && one.second.before->is_partial;
  };
  return has_saved_ && !was_over_capacity_ && std::ranges::none_of(changes, was_partial);
}

void WholeTree::plan(const Changes& changes, bool spares_others, RestorePlan& plan,
                     Failures& failures) const {
  const FileIndex& index = folder_.index();
  const sys::Fd root = folder_.root().open();
  const bool hides_writes = hides_mapped_writes(root.get());
  for (const auto& [path, change] : changes) {
    const Entry* now = index.find(path);
    if (spares_others && change.author != Change::Author::kStep) {
      if (change.is_real(now)) failures.emplace(path, NotRestored::kShared);
      continue;
    }
    const bool has_copy = change.before && copies_.has(change.before->status.id);
    plan.try_emplace(path, Target{change.before, change.was_written || (hides_writes && has_copy),
                                  now != nullptr && now->is_partial});
  }
  for (const std::string& path : copies_.unsettled_names()) {
    const Entry* entry = index.find(path);
    if (entry != nullptr && !changes.contains(path)) plan.try_emplace(path, Target{*entry});
  }
}

WorkspaceSnapshot::WorkspaceSnapshot(std::shared_ptr<TrackedFolder> folder,
                                     CopyStore::MakeFolder make_folder, std::uint64_t budget)
    : folder_(std::move(folder)),
      copies_(std::move(make_folder), budget),
      tree_(*folder_, copies_) {
  const auto lock = folder_->lock();
  folder_->add(log_);
}

WorkspaceSnapshot::~WorkspaceSnapshot() {
  const auto lock = folder_->lock();
  folder_->remove(log_);
}

void WorkspaceSnapshot::save() {
  {
    const auto lock = folder_->lock();
    folder_->index().refresh(FileIndex::Effort::kThorough);
    folder_->index().await_distinct_times();
    tree_.note_changes(std::exchange(log_.changes, {}));
  }
  if (tree_.has_work()) tree_.renew_copies(folder_->root().open().get());
}

Failures WorkspaceSnapshot::restore() {
  Failures failures;
  for (int round = 0; round < kRestoreRounds; ++round) {
    const auto lock = folder_->lock();
    FileIndex& index = folder_->index();
    index.refresh(FileIndex::Effort::kThorough);
    if (log_.changes.empty() && !copies_.has_unsettled()) return failures;
    if (!tree_.can_restore(log_.changes)) return {{"", NotRestored::kUnknown}};
    const bool is_last_round = !index.is_over_capacity();
    RestorePlan plan;
    tree_.plan(log_.changes, false, plan, failures);
    failures = restore_tree(folder_->root().open().get(), plan, copies_);
    if (is_last_round) break;
    index.suspect_all();
  }
  // Files that were made anew have other inodes.
  if (failures.empty()) save();
  return failures;
}

}  // namespace stepbox::host
