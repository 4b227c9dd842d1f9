#include "host/workspace/file_rollback.h"

#include <algorithm>

#include "host/workspace/file_names.h"
#include "sys/beneath.h"

namespace stepbox::host {
namespace {

// A mapped file of up to this size is compared before each step, in case the host writes to it.
constexpr std::uint64_t kCheapToCompare = std::uint64_t{1} << 20;

}  // namespace

FileRollback::FileRollback(TrackedFolder& folder, ChangeLog& log, RollbackScope scope,
                           CopyStore::MakeFolder make_folder, std::uint64_t budget)
    : folder_(folder),
      log_(log),
      covers_all_(scope == RollbackScope::kAll),
      copies_(std::move(make_folder), budget) {}

// Saving

void FileRollback::note_holder(Holder holder) {
  Holdings& held = latest_.holdings;
  if (holder.pid == held.pid && !held.is_unchecked) return;
  // A standby that has not read its memory map cannot say that a native library has mapped a file.
  bool has_files = false;
  if (holder.pid != 0) {
    const auto lock = folder_.lock();
    has_files = !folder_.index().entries().empty();
  }
  const std::pair signs(holder.digest, has_files ? sys::count_non_data_pages(holder.pid) : 0);
  if (std::exchange(listed_, signs) == signs && !holds_files()) {
    held.pid = holder.pid;
    return;
  }
  has_new_holder_ = true;
  auto files =
      holder.pid == 0 ? std::vector<HeldFile>() : list_held_files(holder.pid, folder_.root());
  const std::vector<HeldFile> earlier = std::exchange(held, {.pid = holder.pid}).files;
  held.is_unchecked = !files;
  const sys::LookupFaults faults;
  for (HeldFile& file : std::move(files).value_or(std::vector<HeldFile>())) {
    for (const sys::OpenDescriptor& descriptor : file.descriptors) {
      if (file.is_inside) held.ids.emplace(descriptor.number, file.status.id);
    }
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
    held.files.push_back(std::move(file));
  }
  if (faults.any()) held = {.pid = holder.pid, .is_unchecked = true};
}

void FileRollback::note_children(const std::vector<pid_t>& children) {
  if (!covers_all_ || (children.empty() && mapped_by_children_.empty())) return;
  std::set<std::string> mapped;
  for (const pid_t child : children) {
    for (const sys::FileMapping& mapping :
         sys::list_data_mappings(child).value_or(std::vector<sys::FileMapping>())) {
      const auto path = folder_.root().relative(mapping.path);
      if (path && mapping.writes()) mapped.insert(*path);
    }
  }
  const auto lock = folder_.lock();
  for (const auto* paths : {&mapped_by_children_, &mapped}) {
    for (const std::string& path : *paths) folder_.index().suspect(path);
  }
  mapped_by_children_ = std::move(mapped);
}

void FileRollback::suspect_held_files() {
  for (const std::string& path : mapped_by_children_) folder_.index().suspect(path);
  for (const HeldFile& file : held().files) {
    if (file.is_inside && file.has_name && file.has_writable_mapping()) {
      folder_.index().suspect(file.path);
    }
  }
}

void FileRollback::take_changes() {
  const FileIndex& index = folder_.index();
  const Changes changes = std::exchange(log_.changes, {});
  if (!kept_.empty()) {
    Changes& since_kept = kept_.rbegin()->second.changes;
    extend(since_kept, changes);
    for (const auto& [path, change] : changes) {
      if (!since_kept.at(path).before && index.find(path) == nullptr) since_kept.erase(path);
    }
  }
  if (!covers_all_) return;
  const auto note = [&](const std::string& path, const Entry* entry, bool was_mapped) {
    has_changes_ = true;
    const bool can_be_linked = entry != nullptr && !entry->status.is_folder();
    copies_.set_name(path, can_be_linked ? &entry->status.id : nullptr);
    if (entry != nullptr && entry->status.is_file()) stale_[path] |= was_mapped;
  };
  if (has_saved_) {
    for (const auto& [path, change] : changes) note(path, index.find(path), change.was_mapped);
  } else {
    for (const auto& [path, entry] : index.entries()) note(path, &entry, false);
  }
}

void FileRollback::save(bool starts_step) {
  using enum Moment::Extent;
  bool is_shared = false;
  {
    const auto lock = folder_.lock();
    FileIndex& index = folder_.index();
    index.refresh(covers_all_ ? FileIndex::Effort::kThorough : FileIndex::Effort::kQuick);
    if (starts_step || !log_.is_sessions) index.await_distinct_times();
    take_changes();
    log_.is_in_step = starts_step;
    log_.is_continuous = covers_all_ || !held().files.empty();
    latest_.extent = !covers_all_               ? kHeldFiles
                     : index.is_stale()         ? kUnreadable
                     : index.is_over_capacity() ? kTooMany
                                                : kWorkspace;
    lacks_watches_ = index.lacks_watches();
    is_shared = folder_.has_several_sessions();
  }
  has_saved_ = true;
  if (held().files.empty() && !has_new_holder_ && !has_changes_ &&
      !(covers_all_ && copies_.has_unsettled())) {
    return;
  }
  const bool is_saved = sys::retry_on_faults([&](const sys::LookupFaults& faults) {
    const sys::Fd root = held().files.empty() && !covers_all_ ? sys::Fd() : folder_.root().open();
    Holdings saved = held();
    if (!faults.any()) save_held_files(root.get(), saved, has_new_holder_ || is_shared);
    if (!faults.any() && covers_all_) renew_copies(root.get(), faults);
    if (!faults.any()) latest_.holdings = std::move(saved);
  });
  has_new_holder_ = has_changes_ = !is_saved;
  if (is_saved) return;
  // A copy that is out of date must not be put back.
  if (holds_files()) latest_.holdings = {.pid = held().pid, .is_unchecked = true};
  if (covers_all_) latest_.extent = kUnreadable;
}

void FileRollback::renew_copies(int root, const sys::LookupFaults& faults) {
  const bool must_compare = !stale_.empty() && hides_mapped_writes(root);
  // First, to make room.
  copies_.discard_unused();
  for (const std::string& path : copies_.unsettled_names()) stale_.try_emplace(path, false);
  for (auto at = stale_.begin(); at != stale_.end(); at = stale_.erase(at)) {
    const auto& [path, was_mapped] = *at;
    // One that the standby holds has just been compared.
    const bool is_suspect =
        was_mapped && std::ranges::none_of(held().files, [&](const HeldFile& file) {
          return file.path == at->first && file.has_writable_mapping();
        });
    const sys::Fd handle = sys::find_entry(root, path);
    if (handle) copies_.renew(handle.get(), {.must_compare = must_compare || is_suspect});
    if (faults.any()) return;
    if (!handle) copies_.set_name(path, nullptr);
  }
  copies_.discard_unused();
  // Neither an event nor a time would tell of such a write.
  if (lacks_watches_ && hides_mapped_writes(root)) copies_.unsettle_all();
}

void FileRollback::save_held_files(int root, Holdings& held, bool may_be_written) {
  held.named.clear();
  std::set<sys::FileId> ids;
  std::vector<std::string> side_files;
  for (HeldFile& file : held.files) {
    // The host may have moved or replaced it since it was listed.
    file.has_name = file.has_name && file.find(root, 0);
    if (!file.is_inside) continue;
    ids.insert(file.status.id);
    if (file.has_name) note_names(root, file, held);
  }
  for (const auto& [path, entry] : held.named) {
    if (entry && entry->status.is_file() && ids.insert(entry->status.id).second) {
      side_files.push_back(path);
    }
  }
  copies_.set_open(std::move(ids));
  copies_.discard_unused();

  const bool hides_writes = has_new_holder_ && !held.files.empty() && hides_mapped_writes(root);
  for (HeldFile& file : held.files) {
    const sys::Fd handle = file.find(root, held.pid);
    if (!handle) continue;
    if (file.is_inside) {
      const bool is_suspect =
          file.has_writable_mapping() && (may_be_written || file.status.space <= kCheapToCompare);
      copies_.renew(handle.get(),
                    {.must_compare = hides_writes || is_suspect, .keeps_link = file.has_name});
    }
    file.status = sys::status_of(handle).value_or(file.status);
    // With no copy to compare, only its time can show that the step has changed it.
    if (!copies_.saved(file.status.id).has_content()) sys::await_next_tick(file.status.changed);
  }
  for (const std::string& path : side_files) copies_.renew(sys::find_entry(root, path).get(), {});
}

void FileRollback::note_names(int root, const HeldFile& file, Holdings& held) {
  const auto note = [&](const std::string& path) {
    const sys::Fd folder = sys::find_folder(root, sys::parent_of(path));
    auto entry = read_entry(folder.get(), sys::name_of(path));
    return (entry || errno == ENOENT) && held.named.try_emplace(path, std::move(entry)).second;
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

// Going back

Restoration FileRollback::restore(RestoreTerms terms) {
  const auto lock = folder_.lock();
  suspect_held_files();
  RestorePlan done;
  Restoration result = restore_files(folder_, log_, copies_, latest_, terms, done);
  if (!held().files.empty()) folder_.index().refresh(FileIndex::Effort::kQuick);
  // What is back is no change of the step's, but its copy still has to be renewed.
  for (auto& [path, change] : log_.changes) {
    const Entry* now = folder_.index().find(path);
    if (now != nullptr && done.contains(path) && done.at(path).entry) change = {.before = *now};
  }
  // The kernel tells of some changes to a deleted file under its old name, which may be in new use.
  for (const HeldFile& file : held().files) {
    const auto change = log_.changes.find(file.path);
    if (!file.has_name && change != log_.changes.end()) change->second.was_written = false;
  }
  return result;
}

void FileRollback::keep(std::uint64_t number) {
  copies_.keep_superseded_in(&kept_.emplace(number, latest_).first->second.superseded);
}

void FileRollback::discard(std::uint64_t number) {
  const auto moment = kept_.find(number);
  if (moment == kept_.end()) return;
  if (moment != kept_.begin()) std::prev(moment)->second.extend(moment->second);
  kept_.erase(moment);
  copies_.keep_superseded_in(kept_.empty() ? nullptr : &kept_.rbegin()->second.superseded);
  copies_.unsettle_too_large();
  if (!kept_.empty()) return;
  {
    const auto lock = folder_.lock();
    folder_.index().refresh(FileIndex::Effort::kQuick);
    take_changes();
  }
  copies_.set_open({});
  copies_.discard_unused();
}

std::optional<std::string> FileRollback::find_file_in_use(std::uint64_t number, pid_t own_worker) {
  const auto lock = folder_.lock();
  std::vector<pid_t> others = folder_.workers();
  std::erase(others, own_worker);
  if (others.empty()) return {};
  folder_.index().refresh(FileIndex::Effort::kThorough);
  Changes changes;
  for (auto at = kept_.find(number); at != kept_.end(); ++at) extend(changes, at->second.changes);
  extend(changes, log_.changes);
  std::set<std::string_view> changed;
  for (const auto& [path, change] : changes) {
    if (change.was_mapped || change.is_real(folder_.index().find(path))) {
      changed.insert(main_file_of(path));
    }
  }
  for (const pid_t worker : others) {
    for (const HeldFile& file :
         list_held_files(worker, folder_.root()).value_or(std::vector<HeldFile>())) {
      if (file.is_inside && file.is_writable() && changed.contains(main_file_of(file.path))) {
        return file.path;
      }
    }
  }
  return {};
}

Restoration FileRollback::restore_kept(std::uint64_t number, RestoreTerms terms) {
  auto at = kept_.find(number);
  Moment moment = at->second;
  while (++at != kept_.end()) moment.extend(at->second);

  const auto lock = folder_.lock();
  suspect_held_files();
  folder_.index().suspect_linked();
  RestorePlan done;
  Restoration result = restore_files(folder_, log_, copies_, moment, terms, done);
  if (done.empty()) return result;
  take_changes();
  for (const auto& [path, target] : done) {
    const Entry* now = folder_.index().find(path);
    if (now != nullptr && target.saved.has_content() && !folder_.index().is_stale()) {
      copies_.adopt(target.saved, now->status);
    }
  }
  return result;
}

WorkspaceRollback::WorkspaceRollback(std::shared_ptr<TrackedFolder> folder,
                                     CopyStore::MakeFolder make_folder, std::uint64_t budget)
    : folder_(std::move(folder)),
      rollback_(*folder_, log_, RollbackScope::kAll, std::move(make_folder), budget) {
  const auto lock = folder_->lock();
  folder_->add(log_);
}

WorkspaceRollback::~WorkspaceRollback() {
  const auto lock = folder_->lock();
  folder_->remove(log_);
}

}  // namespace stepbox::host
