#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/workspace/file_calls.h"
#include "host/workspace/tracked_folder.h"

namespace stepbox::host {

// A session's folder, shared with its forks. A private one goes with its last owner.
// Any thread may use it, during a step too.
class Workspace {
 public:
  // `private_folder`, which may be empty, goes with it in any case.
  Workspace(std::string path, bool is_private, std::string private_folder = {});
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  const std::string& path() const { return path_; }
  const std::string& private_folder() const { return private_folder_; }
  bool is_private() const { return is_private_; }
  const std::shared_ptr<TrackedFolder>& tracked() const { return tracked_; }

  // These three throw as file_calls.h says. The limits are Limits.value_size and Limits.disk.
  FileReader open_file(std::string_view path, std::optional<std::uint64_t> size_limit) const;
  void write_file(std::string_view path, std::string_view content,
                  std::optional<std::uint64_t> growth_limit);
  // The regular files, sorted, without caches.
  std::vector<std::string> list_files() const;

 private:
  void reserve(std::string_view path, std::uint64_t size, std::uint64_t growth_limit);

  std::string path_;
  bool is_private_;
  std::string private_folder_;
  std::shared_ptr<TrackedFolder> tracked_;
  // Guarded by the tracked folder's lock: the size from which growth counts, and the growth when
  // it was last measured plus all that the host has written since.
  std::optional<std::uint64_t> first_size_;
  std::uint64_t growth_ = 0;
};

}  // namespace stepbox::host
