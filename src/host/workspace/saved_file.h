#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "sys/file_status.h"

namespace stepbox::host {

// Owns a file in a CopyStore's folder, and its share of the store's budget.
class StoredFile {
 public:
  StoredFile(std::string path, std::uint64_t& used) : path_(std::move(path)), used_(used) {}
  StoredFile(const StoredFile&) = delete;
  StoredFile& operator=(const StoredFile&) = delete;
  ~StoredFile() { remove(); }

  // Empty once it has been removed.
  const std::string& path() const { return path_; }
  sys::Fd open(int flags) const;
  std::uint64_t cost() const { return cost_; }
  void set_cost(std::uint64_t cost) { used_ += cost - std::exchange(cost_, cost); }
  void remove();

  // It is a hard link to that file.
  void note_link(const sys::FileId& id);
  // How many of a file's names are such links, in all of this process's stores.
  static std::uint32_t count_links_to(const sys::FileId& id);

 private:
  std::string path_;
  std::uint64_t& used_;
  std::uint64_t cost_ = 0;
  std::optional<sys::FileId> linked_;
};

// What is kept of one inode at one moment. Moments at which its content was the same share that.
struct SavedFile {
  std::shared_ptr<StoredFile> content;
  // A hard link, which can bring back the very inode once it has been deleted.
  std::shared_ptr<StoredFile> link;
  // Of the original, when it was copied.
  sys::FileStatus status;
  // Any later change shows in the file's times.
  bool is_settled = true;
  // It was its size that kept it from being copied, and no fault.
  bool is_too_large = false;

  bool has_content() const { return content && !content->path().empty(); }
  bool is_current(const sys::FileStatus& now) const {
    return has_content() && is_settled && now.is_unchanged_since(status);
  }

  // These take a handle of the file that is to be as this one was. The first changes no byte, and
  // says whether there is room for the second.
  bool reserve(int handle) const;
  enum class Outcome { kDone, kUntouched, kPartly };
  Outcome put_back(int handle) const;
  bool put_back_mode_and_time(int handle) const;
};

using SavedFiles = std::map<sys::FileId, SavedFile>;

}  // namespace stepbox::host
