#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "host/workspace/root_folder.h"
#include "sys/open_files.h"

namespace stepbox::host {

// A regular file or folder, with all the ways in which one process holds it.
struct HeldFile {
  // Of a deleted file that is only mapped, nothing but the inode's number is known.
  sys::FileStatus status;
  bool is_inside = false;
  // From the workspace's top if it is inside. It is what the file was last called if it has no
  // name.
  std::string path;
  bool has_name = false;
  std::vector<sys::OpenDescriptor> descriptors;
  std::vector<sys::FileMapping> mappings;

  bool is_writable() const;
  bool has_writable_mapping() const;
  // Whether the process's memory depends on the content staying as it is.
  bool needs_saving() const { return is_writable() || (is_inside && !mappings.empty()); }
  bool is(const sys::FileId& id) const;

  // An O_PATH descriptor, by the process `holder` (0: none) or else by name. It may be empty.
  sys::Fd find(int root, pid_t holder) const;
};

// Empty if the process cannot be read, or holds too many files to list.
std::optional<std::vector<HeldFile>> list_held_files(pid_t pid, const RootFolder& root);

}  // namespace stepbox::host
