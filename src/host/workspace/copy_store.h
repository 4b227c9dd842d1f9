#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "sys/file_status.h"

namespace stepbox::host {

// Copies of files, one for each inode, in a folder that the code cannot reach. A copy lasts while
// its file has a name here or is open.
class CopyStore {
 public:
  // Makes a new, empty folder. It is called when the first copy is needed.
  using MakeFolder = std::function<std::string()>;

  // The copies of closed files stay within `budget` bytes. Open files may take as much again.
  CopyStore(MakeFolder make_folder, std::uint64_t budget);
  ~CopyStore();

  // Any thread. Copying fails from now on.
  void cancel() { cancelled_ = true; }

  // Null if `path` is a folder now, or nothing.
  void set_name(const std::string& path, const sys::FileId* id);
  void set_open(std::set<sys::FileId> ids);
  void discard_unused();

  struct Use {
    // It may have been written to in a way that leaves its times as they were.
    bool must_compare = false;
    // A hard link is kept too, which can bring back the very inode once it has been deleted.
    bool keeps_link = false;
  };
  // Brings the copy of the file that `handle` names up to date. If that fails, there is none.
  void renew(int handle, Use use);

  // The names of the files whose next change might not show in their times.
  std::vector<std::string> unsettled_names() const;
  void unsettle_all();
  bool has_unsettled() const { return !unsettled_.empty(); }
  const std::set<std::string>& names_of(const sys::FileId& id) const { return copy_of(id).names; }

  bool has(const sys::FileId& id) const { return copy_of(id).number != 0; }
  // Whether it was its size that kept a file from being copied, and no fault.
  bool is_too_large(const sys::FileId& id) const { return copy_of(id).is_too_large; }
  // The path of the kept hard link, if there is one.
  std::string link_to(const sys::FileId& id) const;

  // Gives the file that `handle` names the content, mode and time of the copy of `id`.
  bool put_back(const sys::FileId& id, int handle, bool must_compare) const;

 private:
  struct Copy {
    std::set<std::string> names;
    // Names the copy in the folder. 0 if there is none.
    std::uint64_t number = 0;
    // Of the original, when it was copied.
    sys::FileStatus status;
    bool has_link = false;
    bool is_too_large = false;
  };

  // An empty one if there is none.
  const Copy& copy_of(const sys::FileId& id) const;
  bool is_current(const Copy& copy, const sys::FileStatus& status) const;
  bool write(Copy& copy, int handle, sys::FileStatus status, bool keeps_link);
  void drop_content(Copy& copy);
  bool add_link(Copy& copy, int handle);
  void drop_link(Copy& copy);
  std::string content_path(const Copy& copy) const;

  const MakeFolder make_folder_;
  const std::uint64_t budget_;
  std::atomic<bool> cancelled_ = false;
  std::string folder_;
  std::map<sys::FileId, Copy> copies_;
  std::map<std::string, sys::FileId> id_of_name_;
  std::set<sys::FileId> open_;
  std::set<sys::FileId> unsettled_;
  std::vector<sys::FileId> perhaps_unused_;
  std::uint64_t used_ = 0;
  std::uint64_t last_number_ = 0;
};

}  // namespace stepbox::host
