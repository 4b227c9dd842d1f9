#pragma once

#include <memory>

#include "host/workspace/copy_store.h"
#include "host/workspace/tracked_folder.h"
#include "host/workspace/tree_restore.h"

namespace stepbox::host {

// A step can make more files than the index holds. Each round removes as many as it does.
inline constexpr int kRestoreRounds = 64;

// The steps by which a whole workspace is saved and put back, for one owner of a change log. Each
// costs as much as has changed.
class WholeTree {
 public:
  WholeTree(TrackedFolder& folder, CopyStore& copies) : folder_(folder), copies_(copies) {}

  // With the folder's lock, after a thorough refresh: takes over the changes since the last call.
  void note_changes(const Changes& changes);
  // Without it: copies the files among them.
  void renew_copies(int root);
  bool has_work() const { return has_changes_ || copies_.has_unsettled(); }

  // The rest need the lock. False if part of the workspace was unknown, and may have been moved.
  bool can_restore(const Changes& changes) const;
  // Adds the paths that have to change. `spares_others`: but for those that another author may have
  // changed, which it adds to `failures`.
  void plan(const Changes& changes, bool spares_others, RestorePlan& plan,
            Failures& failures) const;

 private:
  TrackedFolder& folder_;
  CopyStore& copies_;
  std::vector<std::string> stale_;
  bool has_changes_ = false;
  bool lacks_watches_ = false;
  bool has_saved_ = false;
  bool was_over_capacity_ = false;
};

// Whether a write through a mapping can leave a file's times as they were, as on tmpfs.
bool hides_mapped_writes(int fd);

// A workspace as it was at one moment, to which it can be put back any number of times. It undoes
// every change, whoever made it. One thread at a time may use it.
class WorkspaceSnapshot {
 public:
  WorkspaceSnapshot(std::shared_ptr<TrackedFolder> folder, CopyStore::MakeFolder make_folder,
                    std::uint64_t budget);
  ~WorkspaceSnapshot();

  void save();
  // No process may be writing any more. The path "" among the failures stands for all of them.
  Failures restore();

 private:
  const std::shared_ptr<TrackedFolder> folder_;
  ChangeLog log_{.is_continuous = true};
  CopyStore copies_;
  WholeTree tree_;
};

}  // namespace stepbox::host
