#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "host/workspace/held_files.h"
#include "host/workspace/repair_list.h"
#include "host/workspace/snapshot.h"
#include "stepbox/files.h"

namespace stepbox::host {

// What a rollback did about files.
struct Restoration {
  // The whole workspace is back, but for `failures`.
  bool is_whole = false;
  // RollbackScope::kAll was asked for, but the index does not hold the whole workspace.
  bool was_too_many = false;
  // The saved state's files could not be listed, so they may disagree with it.
  bool is_unchecked = false;
  // The open files that are back, without their side files.
  std::vector<std::string> open_files;
  Failures failures;
  // The files among those that the saved state can no longer write to.
  std::set<std::string> revoked;
  RepairList repairs;
};

// Keeps copies of the files that must agree with a session's saved state, and puts them back.
class FileRollback {
 public:
  // `log` is the session's, and one of `folder`'s.
  FileRollback(TrackedFolder& folder, ChangeLog& log, RollbackScope scope,
               CopyStore::MakeFolder make_folder, std::uint64_t budget);

  bool holds_files() const { return !held_.empty() || is_unchecked_; }
  bool has_saved() const { return has_saved_; }

  // Finds out what a saved state holds. 0 for a state that has run no code.
  void list_files_of(pid_t standby);
  // Brings the copies up to date, and empties the log. `starts_step`: it logs a step from then on.
  void save(bool starts_step);
  // With the folder's lock: makes the next refresh look at the files that change without events.
  void suspect_held_files();

  // `standby` is 0 if no process will go on from the saved state. Unless `has_worker_exited`,
  // nothing can be put back.
  Restoration restore(pid_t standby, bool has_worker_exited);

  // Any thread.
  void cancel() { copies_.cancel(); }

 private:
  void save_held_files(int root, bool is_shared);
  void note_names(int root, const HeldFile& file);

  // The main files that have changed and cannot be put back, which holds for their side files too.
  // `doubts` gets those that may have changed.
  Failures find_broken_files(int root, pid_t standby, Failures& doubts) const;
  RestorePlan make_plan(int root, const Failures& broken, Restoration& result) const;
  void unshare_new_names(int root, const RestorePlan& plan) const;
  void settle_held_files(int root, pid_t standby, const RestorePlan& plan, Failures broken,
                         Restoration& result) const;
  void forget_restored(const RestorePlan& plan, const Failures& failures);

  TrackedFolder& folder_;
  ChangeLog& log_;
  CopyStore copies_;
  std::optional<WholeTree> tree_;
  pid_t holder_ = 0;
  std::vector<HeldFile> held_;
  // What was at the paths of the held files, of their side files and of the folders above them.
  std::map<std::string, std::optional<Entry>> named_;
  bool is_unchecked_ = false;
  bool has_saved_ = false;
  bool has_new_holder_ = false;
};

}  // namespace stepbox::host
