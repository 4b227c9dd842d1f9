#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "host/workspace/saved_file.h"

namespace stepbox::host {

// The latest copy of each inode, in a folder that the code cannot reach. A copy lasts while its
// file has a name here or is open. No SavedFile may outlast the store.
class CopyStore {
 public:
  // Makes a new, empty folder. It is called when the first copy is needed.
  using MakeFolder = std::function<std::string()>;

  // The copies of closed files stay within `budget` bytes. Open files may take as much again.
  CopyStore(MakeFolder make_folder, std::uint64_t budget);
  ~CopyStore();

  // Any thread. Copying fails from now on.
  void cancel() { cancelled_ = true; }

  // From now on, a copy that is about to change or go is first added to `superseded`, unless that
  // has one of the file already, or the file is newer than this call. Null for none.
  void keep_superseded_in(SavedFiles* superseded) {
    superseded_ = superseded;
    ++era_;
  }

  // Null if `path` is a folder now, or nothing.
  void set_name(const std::string& path, const sys::FileId* id);
  void set_open(std::set<sys::FileId> ids);
  void discard_unused();

  struct Use {
    // It may have been written to in a way that leaves its times as they were.
    bool must_compare = false;
    bool keeps_link = false;
  };
  // Brings the copy of the file that `handle` names up to date. If that fails, there is none.
  void renew(int handle, Use use);
  // The file with the status `now` has just been given the content of `saved`, and so shares it.
  void adopt(const SavedFile& saved, const sys::FileStatus& now);

  // The names of the files whose next change might not show in their times, or whose copy failed.
  std::vector<std::string> unsettled_names() const;
  bool has_unsettled() const { return !unsettled_.empty(); }
  void unsettle_all();
  // There may be room for them now.
  void unsettle_too_large();

  // These two are empty for a file that is not known.
  const std::set<std::string>& names_of(const sys::FileId& id) const { return copy_of(id).names; }
  const SavedFile& saved(const sys::FileId& id) const { return copy_of(id).saved; }

 private:
  struct Copy {
    std::set<std::string> names;
    SavedFile saved;
    std::uint64_t first_era = 0;
  };

  Copy& add(const sys::FileId& id);
  const Copy& copy_of(const sys::FileId& id) const;
  SavedFile& to_change(const sys::FileId& id);
  void set_settled(const sys::FileId& id, bool is_settled);
  bool write(SavedFile& saved, int handle, std::uint64_t room);
  void add_link(SavedFile& saved, int handle);
  // Null if the folder cannot be made.
  std::shared_ptr<StoredFile> new_file();

  const MakeFolder make_folder_;
  const std::uint64_t budget_;
  std::atomic<bool> cancelled_ = false;
  std::string folder_;
  std::uint64_t used_ = 0;
  std::uint64_t last_number_ = 0;
  std::map<sys::FileId, Copy> copies_;
  SavedFiles* superseded_ = nullptr;
  std::uint64_t era_ = 0;
  std::map<std::string, sys::FileId> id_of_name_;
  std::set<sys::FileId> open_;
  std::set<sys::FileId> unsettled_;
  std::set<sys::FileId> too_large_;
  std::vector<sys::FileId> perhaps_unused_;
};

}  // namespace stepbox::host
