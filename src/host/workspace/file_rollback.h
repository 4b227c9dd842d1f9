#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "host/workspace/file_restore.h"
#include "stepbox/files.h"
#include "sys/lookup_faults.h"

namespace stepbox::host {

// Keeps the files that must agree with a saved state, and puts them back. Saving costs as much as
// has changed. One thread at a time may use it.
class FileRollback {
 public:
  // `log` is one of `folder`'s, and becomes this one's to empty.
  FileRollback(TrackedFolder& folder, ChangeLog& log, RollbackScope scope,
               CopyStore::MakeFolder make_folder, std::uint64_t budget);

  bool holds_files() const { return !held().files.empty() || held().is_unchecked; }
  bool is_unchecked() const { return held().is_unchecked; }
  // Also those that it only reads.
  bool holds_any_file() const { return holds_files() || !held().ids.empty(); }
  // No fault has kept the latest moment from being saved.
  bool is_saved() const { return latest_.extent != Moment::Extent::kUnreadable && !is_unchecked(); }
  bool has_saved() const { return has_saved_; }

  // Finds out what a standby holds, unless that is known.
  void note_holder(Holder holder);
  // Before a save of the whole workspace: finds out what these processes have mapped.
  void note_children(const std::vector<pid_t>& children);
  // Makes now the latest moment. `starts_step`: the log is of a step from then on.
  void save(bool starts_step);
  // With the folder's lock: makes the next refresh look at the files that change without events.
  void suspect_held_files();
  // Goes back to the latest moment.
  Restoration restore(RestoreTerms terms);

  // Keeps the latest moment under `number`, which is higher than any before it.
  void keep(std::uint64_t number);
  void discard(std::uint64_t number);
  // A file that going back to it may change, and that the worker of another session than
  // `own_worker`'s would go on writing to as if it had not.
  std::optional<std::string> find_file_in_use(std::uint64_t number, pid_t own_worker);
  // Goes back to one that is kept. There is no latest moment after this, until the next save.
  Restoration restore_kept(std::uint64_t number, RestoreTerms terms);

  // Any thread.
  void cancel() { copies_.cancel(); }

 private:
  const Holdings& held() const { return latest_.holdings; }
  // With the folder's lock: empties the log, and notes which copies are out of date.
  void take_changes();
  void renew_copies(int root, const sys::LookupFaults& faults);
  void save_held_files(int root, Holdings& held, bool may_be_written);
  void note_names(int root, const HeldFile& file, Holdings& held);

  TrackedFolder& folder_;
  ChangeLog& log_;
  const bool covers_all_;
  CopyStore copies_;
  Moment latest_;
  // Each leads back from the next, and the last from the latest.
  std::map<std::uint64_t, Moment> kept_;
  // The paths whose copies are to be renewed, and whether only their content can tell.
  std::map<std::string, bool> stale_;
  std::set<std::string> mapped_by_children_;
  // What the standby that was last listed said of its files, and how many pages it had mapped.
  std::pair<std::uint64_t, std::uint64_t> listed_;
  bool has_saved_ = false;
  bool has_changes_ = false;
  bool has_new_holder_ = false;
  bool lacks_watches_ = false;
};

// A FileRollback of a whole workspace, with a log of its own. It undoes every change, whoever made
// it.
class WorkspaceRollback {
 public:
  WorkspaceRollback(std::shared_ptr<TrackedFolder> folder, CopyStore::MakeFolder make_folder,
                    std::uint64_t budget);
  ~WorkspaceRollback();

  FileRollback& operator*() { return rollback_; }
  FileRollback* operator->() { return &rollback_; }

 private:
  const std::shared_ptr<TrackedFolder> folder_;
  ChangeLog log_{.is_continuous = true, .is_sessions = false};
  FileRollback rollback_;
};

}  // namespace stepbox::host
