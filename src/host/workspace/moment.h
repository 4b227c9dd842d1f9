#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/workspace/held_files.h"
#include "host/workspace/saved_file.h"
#include "host/workspace/tracked_folder.h"

namespace stepbox::host {

// A standby, as far as its files go.
struct Holder {
  // 0 for a state that has run no code.
  pid_t pid = 0;
  // Of the files that it has open or mapped, on its own word.
  std::uint64_t digest = 0;
};

// What a standby holds.
struct Holdings {
  pid_t pid = 0;
  // Those whose content its memory depends on.
  std::vector<HeldFile> files;
  // What was at their paths, at those of their side files and at the folders above them.
  std::map<std::string, std::optional<Entry>> named;
  // Of all its descriptors in the workspace. On overlayfs, a file takes a new id at its first
  // write.
  std::map<int, sys::FileId> ids;
  // They could not be listed or copied, so nothing is known of them.
  bool is_unchecked = false;
};

// The files as they were when a standby was forked. It is kept as the way back from a later moment,
// and so holds only what has changed.
struct Moment {
  enum class Extent {
    kHeldFiles,
    kWorkspace,
    // The whole workspace was wanted, but the index did not have all of it.
    kTooMany,
    kUnreadable,
  };

  Extent extent = Extent::kHeldFiles;
  Holdings holdings;
  Changes changes;
  SavedFiles superseded;

  // Makes it the way back from the moment after `next`.
  void extend(const Moment& next) {
    host::extend(changes, next.changes);
    superseded.insert(next.superseded.begin(), next.superseded.end());
  }
};

}  // namespace stepbox::host
