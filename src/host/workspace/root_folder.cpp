#include "host/workspace/root_folder.h"

#include <array>
#include <climits>
#include <cstdlib>

namespace stepbox::host {

RootFolder::RootFolder(const std::string& path) {
  std::array<char, PATH_MAX> resolved;
  path_ = ::realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
  if (const auto status = sys::status_at(AT_FDCWD, path_.c_str())) id_ = status->id;
}

sys::Fd RootFolder::open() const {
  sys::Fd folder = sys::look_up(AT_FDCWD, path_.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW);
  const auto status = sys::status_of(folder);
  if (!status) return {};
  // Its owner may have made the folder anew.
  if (status->id == id_ ||
      sys::read_link(AT_FDCWD, sys::path_of_descriptor(folder.get()).c_str()) == path_) {
    return folder;
  }
  errno = ELOOP;
  return {};
}

std::optional<std::string> RootFolder::relative(std::string_view absolute) const {
  if (absolute == path_) return "";
  const std::string prefix = path_.ends_with('/') ? path_ : path_ + "/";
  if (!absolute.starts_with(prefix)) return {};
  return std::string(absolute.substr(prefix.size()));
}

}  // namespace stepbox::host
