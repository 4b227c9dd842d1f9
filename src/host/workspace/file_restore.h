#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "host/workspace/moment.h"
#include "host/workspace/repair_list.h"
#include "host/workspace/tree_restore.h"

namespace stepbox::host {

// What a rollback did about files.
struct Restoration {
  // What was gone back to. But for `failures`, all of that is as it was.
  Moment::Extent extent = Moment::Extent::kHeldFiles;
  // Nothing was known of the saved state's files, so they may disagree with it.
  bool is_unchecked = false;
  // The open files that are back, without their side files.
  std::vector<std::string> open_files;
  Failures failures;
  // The files among those that the saved state can no longer write to.
  std::set<std::string> revoked;
  RepairList repairs;
  // Why the repairs are not all known, so that the standby must not go on.
  std::optional<std::string> fault;

  bool is_whole() const { return extent == Moment::Extent::kWorkspace; }
};

struct RestoreTerms {
  // The moment's standby will go on, and so needs repairs.
  bool resumes = false;
  // Otherwise nothing can be put back.
  bool have_writers_gone = true;
  // What the host or another session may have changed stays.
  bool spares_others = true;
};

// Whether a write through a mapping can leave a file's times as they were, as on tmpfs.
bool hides_mapped_writes(int fd);

// The one way in which files go back. `moment` leads back from the last renewal of `copies`, and
// `log` has the changes since that. It needs the folder's lock. `done` gets the files that it
// wrote.
Restoration restore_files(TrackedFolder& folder, const ChangeLog& log, const CopyStore& copies,
                          const Moment& moment, RestoreTerms terms, RestorePlan& done);

}  // namespace stepbox::host
