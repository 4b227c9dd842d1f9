#include "sys/beneath.h"

#include <sys/random.h>

#include "sys/file_status.h"
#include "sys/lookup_faults.h"

namespace stepbox::sys {

std::string_view parent_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

const char* name_of(const std::string& path) { return path.c_str() + (path.rfind('/') + 1); }

std::string join(std::string_view folder, std::string_view name) {
  return std::string(folder).append(folder.empty() ? "" : "/").append(name);
}

Fd find_folder(int root, std::string_view path) {
  constexpr int kFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW;
  if (path.empty()) return Fd(LookupFaults::note(::fcntl(root, F_DUPFD_CLOEXEC, 0)));
  for (Fd folder;;) {
    const std::string name(path.substr(0, path.find('/')));
    folder = look_up(folder ? folder.get() : root, name.c_str(), kFlags);
    if (!folder || name.size() == path.size()) return folder;
    path.remove_prefix(name.size() + 1);
  }
}

Fd find_entry(int root, const std::string& path) {
  const Fd folder = find_folder(root, parent_of(path));
  if (!folder) return {};
  return look_up(folder.get(), name_of(path), O_PATH | O_NOFOLLOW);
}

Fd open_regular(int handle, int access) {
  const auto status = status_of(handle);
  if (!status) return {};
  if (!status->is_file()) {
    errno = status->is_folder() ? EISDIR : EINVAL;
    return {};
  }
  // O_NONBLOCK: another program's lease on the file must not hold us.
  return Fd(::open(path_of_descriptor(handle).c_str(), access | O_NONBLOCK | O_CLOEXEC));
}

Fd open_regular_as_owner(int handle, int access) {
  Fd file = open_regular(handle, access);
  if (file || errno != EACCES) return file;
  const auto status = status_of(handle);
  const std::string path = path_of_descriptor(handle);
  if (!status || ::chmod(path.c_str(), status->permissions() | S_IRUSR | S_IWUSR) != 0) return {};
  file = open_regular(handle, access);
  ::chmod(path.c_str(), status->permissions());
  return file;
}

std::string scratch_name() {
  std::uint64_t number = 0;
  check(retry_interrupted([&] { return ::getrandom(&number, sizeof number, 0); }),
        "get a random number");
  return ".stepbox-" + std::to_string(number);
}

}  // namespace stepbox::sys
