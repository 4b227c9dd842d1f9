#pragma once

#include <map>
#include <optional>
#include <string>

#include "host/workspace/copy_store.h"
#include "host/workspace/file_index.h"

namespace stepbox::host {

// Why a file is not as it was.
enum class NotRestored {
  kOutside,   // It is not in the workspace.
  kTooLarge,  // The copies had no room for it.
  kShared,    // The host or another session may have changed it too.
  kUnknown,   // It is a folder that the index cannot look into.
  kFailed,    // A system call failed, and it is as it was found.
  kDamaged,   // System calls went on failing once it, or its side file, had been changed.
};

// What a path must become.
struct Target {
  // Empty if nothing must be there.
  std::optional<Entry> entry;
  // Of a regular file.
  SavedFile saved;
  // The file may differ from its copy even if its times say otherwise.
  bool must_compare = false;
  // For a folder that has to go: so do its contents that are not in the plan.
  bool removes_unknown_contents = false;
};

using RestorePlan = std::map<std::string, Target>;
using Failures = std::map<std::string, NotRestored>;

// Makes each path beneath `root` what the plan says. A file keeps its inode wherever that still
// exists, since a standby's descriptors name inodes. No link is followed. A file and its side files
// are touched only once there is room for all of them. `scratch` is a free name in `root`.
Failures restore_tree(int root, const RestorePlan& plan, const CopyStore& copies,
                      const std::string& scratch);

// Makes `path` a file of its own, with the content that it has now.
bool unshare_file(int root, const std::string& path);

}  // namespace stepbox::host
