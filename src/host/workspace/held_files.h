#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>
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

// Tells in a few microseconds that a process still holds nothing that needs saving. To list its
// files takes as long as a small step does.
class OpenFileCheck {
 public:
  // The process has run no code.
  void note_fresh(pid_t pid);
  // Its files were listed just now, and none needs saving.
  void note_none(pid_t pid);
  void forget() { pid_ = 0; }

  // `looks_closely`: files may have been mapped, or put in the place of standard output.
  bool may_hold_files(pid_t pid, bool looks_closely) const;

 private:
  pid_t pid_ = 0;
  std::uint64_t descriptor_count_ = 0;
  std::uint64_t non_data_pages_ = 0;
  // The code's own, since one might be closed and a file opened in the same step.
  std::vector<std::pair<int, sys::FileId>> descriptors_;
  std::vector<int> read_only_;
};

}  // namespace stepbox::host
