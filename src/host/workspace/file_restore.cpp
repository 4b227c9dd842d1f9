#include "host/workspace/file_restore.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>

#include "host/workspace/file_names.h"
#include "sys/beneath.h"
#include "sys/lookup_faults.h"

namespace stepbox::host {
namespace {

using Extent = Moment::Extent;

// A step can make more files than the index holds. Each round removes as many as it does.
constexpr int kRestoreRounds = 64;
constexpr int kRoundsWithFaults = 3;

std::string main_of(const std::string& path) { return std::string(main_file_of(path)); }

bool is_failure_of_a_call(const Failures::value_type& failure) {
  return failure.second == NotRestored::kFailed || failure.second == NotRestored::kDamaged;
}

class FileRestore {
 public:
  FileRestore(TrackedFolder& folder, const ChangeLog& log, const CopyStore& copies,
              const Moment& moment, RestoreTerms terms, RestorePlan& plan)
      : folder_(folder),
        index_(folder.index()),
        log_(log),
        copies_(copies),
        moment_(moment),
        held_(moment.holdings),
        terms_(terms),
        plan_(plan) {}

  Restoration run() {
    result_ = {.extent = moment_.extent, .is_unchecked = held_.is_unchecked};
    look(result_.is_whole() ? FileIndex::Effort::kThorough : FileIndex::Effort::kQuick);
    if (changes_.empty() && moment_.superseded.empty() && !copies_.has_unsettled() &&
        held_.files.empty() && !held_.is_unchecked && index_.partial_folders().empty() &&
        !index_.is_stale()) {
      return std::move(result_);
    }
    Failures doubts;
    const bool can_act = sys::retry_on_faults([&](const sys::LookupFaults& /*faults*/) {
      root_ = folder_.root().open();
      find_broken_files(doubts);
    });
    if (can_act && root_ && terms_.have_writers_gone) {
      put_back();
    } else {
      if (result_.is_whole()) result_.extent = Extent::kUnreadable;
      for (const HeldFile& file : held_.files)
        broken_.emplace(main_of(file.path), NotRestored::kFailed);
    }
    settle_held_files();
    try {
      if (terms_.resumes) list_repairs();
    } catch (const std::runtime_error& fault) {
      result_.fault = fault.what();
    }
    result_.failures.merge(doubts);
    for (const std::string& path : index_.partial_folders()) {
      if (result_.is_whole()) result_.failures.emplace(path, NotRestored::kUnknown);
    }
    return std::move(result_);
  }

 private:
  const SavedFile& saved(const sys::FileId& id) const {
    const auto old = moment_.superseded.find(id);
    return old != moment_.superseded.end() ? old->second : copies_.saved(id);
  }

  Target target_for(const std::optional<Entry>& entry, bool must_compare = false) const {
    if (!entry || !entry->status.is_file()) return {entry};
    return {entry, saved(entry->status.id), must_compare};
  }

  void look(FileIndex::Effort effort) {
    index_.refresh(effort);
    changes_ = moment_.changes;
    extend(changes_, log_.changes);
  }

  void put_back() {
    std::set<std::string> damaged;
    for (int round = 0, faulty_rounds = 0; round < kRestoreRounds; ++round) {
      const bool is_full = result_.is_whole() && index_.is_over_capacity();
      result_.failures.clear();
      make_plan();
      if (round == 0 && !unshare_new_names()) make_plan();
      const std::string scratch = sys::scratch_name();
      Failures failures = restore_tree(root_.get(), plan_, copies_, scratch);
      // A later round that fails sooner does not make a file whole.
      std::erase_if(damaged, [&](const std::string& path) { return !failures.contains(path); });
      for (auto& [path, reason] : failures) {
        if (reason == NotRestored::kDamaged) damaged.insert(path);
        if (damaged.contains(path)) reason = NotRestored::kDamaged;
      }
      const bool tries_again =
          (index_.is_stale() || std::ranges::any_of(failures, is_failure_of_a_call)) &&
          ++faulty_rounds < kRoundsWithFaults;
      const bool was_stale = index_.is_stale();
      result_.failures.merge(failures);
      if (is_full) index_.suspect_all();
      index_.note_scratch_name(scratch);
      look(FileIndex::Effort::kQuick);
      if (tries_again || (is_full && faulty_rounds == 0)) continue;
      if (was_stale && result_.is_whole()) result_.extent = Extent::kUnreadable;
      break;
    }
  }

  // The main files that have changed and cannot be put back, which holds for their side files too.
  // `doubts` gets those that may have changed.
  void find_broken_files(Failures& doubts) {
    broken_.clear();
    for (const auto& [path, entry] : held_.named) {
      const auto change = changes_.find(path);
      if (terms_.spares_others && change != changes_.end() &&
          change->second.author != Change::Author::kStep && !(entry && entry->status.is_folder())) {
        broken_.emplace(main_of(path), NotRestored::kShared);
      }
    }
    for (const HeldFile& file : held_.files) {
      if (saved(file.status.id).has_content()) continue;
      const NotRestored reason = !file.is_inside                      ? NotRestored::kOutside
                                 : saved(file.status.id).is_too_large ? NotRestored::kTooLarge
                                                                      : NotRestored::kFailed;
      const auto now = sys::status_of(file.find(root_.get(), standby()));
      const auto change = file.has_name ? changes_.find(file.path) : changes_.end();
      if ((change != changes_.end() && change->second.was_written) ||
          (now ? !now->has_content_of(file.status) : file.status.id.device != 0)) {
        broken_.emplace(main_of(file.path), reason);
      } else if (file.has_writable_mapping() && main_file_of(file.path) == file.path) {
        // Writes to a page that is dirty already leave no sign.
        doubts.emplace(file.path, reason);
      }
    }
  }

  pid_t standby() const { return terms_.resumes ? held_.pid : 0; }

  void make_plan() {
    plan_.clear();
    const bool hides_writes = hides_mapped_writes(root_.get());
    // What such a folder held would look new, and be deleted.
    if (result_.is_whole() && std::ranges::any_of(changes_, [](const auto& one) {
          return one.second.before && one.second.before->is_partial;
        })) {
      result_.extent = Extent::kTooMany;
    }
    if (result_.is_whole()) plan_workspace(hides_writes);
    for (const auto& [path, entry] : held_.named) {
      plan_[path] = target_for(entry, plan_[path].must_compare);
    }
    for (const HeldFile& file : held_.files) {
      if (file.has_name && saved(file.status.id).has_content() && plan_.contains(file.path)) {
        plan_[file.path].must_compare |= hides_writes || file.has_writable_mapping();
      }
    }
    // A journal that went back without its database would ruin it. A file that has no copy stays in
    // the plan, which can do no more than move it back.
    std::erase_if(plan_, [&](const auto& one) {
      const auto reason = broken_.find(main_of(one.first));
      return reason != broken_.end() && (reason->second == NotRestored::kShared ||
                                         !one.second.entry || one.second.saved.has_content());
    });
  }

  void plan_workspace(bool hides_writes) {
    for (const auto& [path, change] : changes_) {
      const Entry* now = index_.find(path);
      if (terms_.spares_others && change.author != Change::Author::kStep) {
        if (change.is_real(now)) result_.failures.emplace(path, NotRestored::kShared);
        continue;
      }
      Target target = target_for(change.before);
      target.must_compare =
          change.was_written || ((hides_writes || change.was_mapped) && target.saved.has_content());
      target.removes_unknown_contents = now != nullptr && now->is_partial;
      if (!is_back_already(path, target)) plan_.emplace(path, std::move(target));
    }
    // These may have changed with no event.
    std::vector<std::string> paths = copies_.unsettled_names();
    for (const auto& [id, old] : moment_.superseded) {
      std::ranges::copy(copies_.names_of(id), std::back_inserter(paths));
    }
    for (const std::string& path : paths) {
      const Entry* entry = index_.find(path);
      if (entry == nullptr || changes_.contains(path)) continue;
      Target target = target_for(*entry);
      target.must_compare = target.saved.has_content() && !is_back_already(path, target);
      if (target.must_compare || !target.saved.has_content())
        plan_.emplace(path, std::move(target));
    }
  }

  // It has changed since the moment, but its latest copy is the one that is wanted.
  bool is_back_already(const std::string& path, const Target& target) const {
    const Entry* now = index_.find(path);
    if (log_.changes.contains(path)) return false;
    if (now == nullptr || !target.entry) return now == nullptr && !target.entry;
    const sys::FileStatus& wanted = target.saved.status;
    const SavedFile& latest = copies_.saved(now->status.id);
    const bool can_stand_in =
        now->status.id == wanted.id ||
        (now->status.links == 1 && wanted.links == 1 &&
         std::ranges::none_of(held_.ids, [&](const auto& one) { return one.second == wanted.id; }));
    return latest.is_current(now->status) && latest.content == target.saved.content &&
           now->status.mode == wanted.mode && now->status.modified == wanted.modified &&
           can_stand_in;
  }

  // A name that the step gave to an open file must keep what the step wrote, while the inode goes
  // back. False if one cannot, and so the file is broken.
  bool unshare_new_names() {
    const std::size_t broken_before = broken_.size();
    for (const HeldFile& file : held_.files) {
      if (!saved(file.status.id).has_content() || !plan_.contains(file.path)) continue;
      for (const auto& [path, change] : changes_) {
        const Entry* now = index_.find(path);
        if (now != nullptr && now->status.id == file.status.id && !plan_.contains(path) &&
            !(change.before && change.before->status.id == file.status.id) &&
            !unshare_file(root_.get(), path) && !unshare_file(root_.get(), path)) {
          broken_.emplace(main_of(file.path), NotRestored::kShared);
        }
      }
    }
    return broken_.size() == broken_before;
  }

  // The paths at which other inodes now stand for those that were there.
  std::map<sys::FileId, std::string> find_moved_files() const {
    std::map<sys::FileId, std::string> moved;
    const bool is_known = sys::retry_on_faults([&](const sys::LookupFaults& /*faults*/) {
      for (const auto& [path, target] : plan_) {
        if (!target.entry || result_.failures.contains(path)) continue;
        const auto now = sys::status_of(sys::find_entry(root_.get(), path));
        if (now && now->id != target.entry->status.id) {
          moved.emplace(target.entry->status.id, folder_.root().path() + "/" + path);
        }
      }
    });
    if (!is_known) throw std::runtime_error("the files that were put back could not be read");
    return moved;
  }

  void put_back_nameless(const HeldFile& file) {
    using enum SavedFile::Outcome;
    const SavedFile& copy = saved(file.status.id);
    NotRestored reason = NotRestored::kFailed;
    for (int round = 0; round < kRoundsWithFaults; ++round) {
      const sys::Fd handle = file.find(root_.get(), standby());
      const auto outcome = copy.reserve(handle.get()) ? copy.put_back(handle.get()) : kUntouched;
      if (outcome == kDone) return;
      if (outcome == kPartly) reason = NotRestored::kDamaged;
    }
    broken_.emplace(main_of(file.path), reason);
  }

  void settle_held_files() {
    for (const auto& [path, reason] : result_.failures) {
      if (!held_.named.contains(path)) continue;
      NotRestored& worst = broken_.emplace(main_of(path), reason).first->second;
      if (reason == NotRestored::kDamaged) worst = reason;
    }
    for (const HeldFile& file : held_.files) {
      if (terms_.resumes && !broken_.contains(main_of(file.path)) && !file.has_name &&
          saved(file.status.id).has_content()) {
        put_back_nameless(file);
      }
    }
    for (const HeldFile& file : held_.files) {
      const std::string main = main_of(file.path);
      if (const auto reason = broken_.find(main); reason != broken_.end()) {
        result_.failures.erase(file.path);
        result_.failures.insert_or_assign(main, reason->second);
      } else if (file.is_inside && file.has_name && main == file.path &&
                 (saved(file.status.id).has_content() || !file.has_writable_mapping())) {
        result_.open_files.push_back(file.path);
      }
    }
    std::ranges::sort(result_.open_files);
  }

  void list_repairs() {
    if (held_.is_unchecked) revoke_unchecked_files();
    std::map<sys::FileId, std::string> moved = find_moved_files();
    for (const HeldFile& file : held_.files) {
      if (!broken_.contains(main_of(file.path))) continue;
      if (result_.repairs.revoke(file)) result_.revoked.insert(main_of(file.path));
      moved.erase(file.status.id);
    }
    result_.repairs.reopen(held_, folder_.root(), moved);
  }

  void revoke_unchecked_files() {
    const auto files = list_held_files(held_.pid, folder_.root());
    if (!files) throw std::runtime_error("the saved state's open files could not be listed");
    for (const HeldFile& file : *files) {
      if (result_.repairs.revoke(file)) result_.revoked.insert(main_of(file.path));
    }
  }

  TrackedFolder& folder_;
  FileIndex& index_;
  const ChangeLog& log_;
  const CopyStore& copies_;
  const Moment& moment_;
  const Holdings& held_;
  const RestoreTerms terms_;
  RestorePlan& plan_;
  sys::Fd root_;
  Changes changes_;
  Failures broken_;
  Restoration result_;
};

}  // namespace

bool hides_mapped_writes(int fd) {
  struct statfs facts{};
  return ::fstatfs(fd, &facts) != 0 || facts.f_type == TMPFS_MAGIC;
}

Restoration restore_files(TrackedFolder& folder, const ChangeLog& log, const CopyStore& copies,
                          const Moment& moment, RestoreTerms terms, RestorePlan& done) {
  Restoration result = FileRestore(folder, log, copies, moment, terms, done).run();
  std::erase_if(done, [&](const auto& one) { return result.failures.contains(one.first); });
  return result;
}

}  // namespace stepbox::host
