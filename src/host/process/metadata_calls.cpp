#include "host/process/metadata_calls.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <optional>

#include "confine/route.h"
#include "confine/syscalls.h"
#include "sys/fd.h"
#include "sys/file_status.h"
#include "sys/process.h"

namespace stepbox::host {
namespace {

namespace nr = confine::nr;

// Any of the calls, in the form of the most general.
struct Call {
  int folder = AT_FDCWD;
  // An address in the caller. Empty if `folder` is the file itself.
  std::optional<std::uint64_t> path;
  std::uint32_t flags = 0;
  // Empty for a change of times.
  std::optional<mode_t> mode;
  std::uint64_t times = 0;
};

Call decode(const confine::GateRequest& request) {
  const auto& given = request.arguments;
  const int folder = static_cast<int>(given[0]);
  const auto flags = static_cast<std::uint32_t>(given[3]);
  if (request.is(nr::kChmod)) return {AT_FDCWD, given[0], 0, static_cast<mode_t>(given[1])};
  if (request.is(nr::kFchmod)) return {folder, {}, 0, static_cast<mode_t>(given[1])};
  if (request.is(nr::kFchmodat)) return {folder, given[1], 0, static_cast<mode_t>(given[2])};
  if (request.is(nr::kFchmodat2)) return {folder, given[1], flags, static_cast<mode_t>(given[2])};
  return {folder, given[1] != 0 ? std::optional(given[1]) : std::nullopt, flags, {}, given[2]};
}

// Empty, with errno set, on failure.
sys::Fd open_target(pid_t caller, const Call& call, const std::string& path) {
  const std::string process = "/proc/" + std::to_string(caller);
  const auto open_descriptor = [&](const std::string& number) {
    sys::Fd file(::open((process + "/fd/" + number).c_str(), O_PATH | O_CLOEXEC));
    if (!file && errno == ENOENT) errno = EBADF;
    return file;
  };
  // libc names an O_PATH descriptor in this way. To the host, /proc/self is the host.
  constexpr std::string_view kOwnDescriptors = "/proc/self/fd/";
  if (path.starts_with(kOwnDescriptors) &&
      path.find_first_not_of("0123456789", kOwnDescriptors.size()) == std::string::npos) {
    return open_descriptor(path.substr(kOwnDescriptors.size()));
  }
  sys::Fd base;
  if (!path.starts_with('/')) {
    base = call.folder == AT_FDCWD && call.path
               ? sys::Fd(::open((process + "/cwd").c_str(), O_PATH | O_CLOEXEC))
               : open_descriptor(std::to_string(call.folder));
    if (!base || !call.path || (path.empty() && (call.flags & AT_EMPTY_PATH) != 0)) return base;
  }
  // A link in /proc could lead into another mount namespace, where the same path is another file.
  open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS};
  if ((call.flags & AT_SYMLINK_NOFOLLOW) != 0) how.flags |= O_NOFOLLOW;
  return sys::Fd(static_cast<int>(::syscall(nr::kOpenat2.native(), base ? base.get() : AT_FDCWD,
                                            path.c_str(), &how, sizeof how)));
}

bool is_within(const std::string& link, const std::vector<std::string>& folders) {
  const std::string path = sys::read_link(AT_FDCWD, link.c_str()) + "/";
  if (path == "/") return false;
  return std::ranges::any_of(folders, [&](const auto& folder) { return path.starts_with(folder); });
}

// No set-id program is left for another user to run. A folder stays searchable, or its contents
// would be hidden from the disk meter.
mode_t tame(mode_t mode, const struct stat& status) {
  mode &= ALLPERMS;
  return S_ISDIR(status.st_mode) ? mode | S_IXUSR : mode & ~mode_t{S_ISUID | S_ISGID};
}

}  // namespace

MetadataCalls::MetadataCalls(const std::string& workspace,
                             const std::vector<std::string>& writable) {
  const confine::Route home = confine::trace_route(workspace);
  std::vector<std::string> granted{home.real_path};
  for (const std::string& path : writable) {
    const confine::Route route = confine::trace_route(path);
    if (!route.target) continue;
    granted.push_back(route.real_path);
    other_writable_.push_back(route.real_path + "/");
  }
  // As for the grant itself: an earlier worker may have put a link there.
  if (home.target && !home.is_steered_from(granted)) workspace_.push_back(home.real_path + "/");
}

int MetadataCalls::perform(int listener, const confine::GateRequest& request) const {
  const Call call = decode(request);
  if ((call.flags & ~std::uint32_t{AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH}) != 0) return EINVAL;
  std::optional<std::string> path =
      call.path ? sys::read_text_of(request.caller, *call.path, PATH_MAX) : "";
  std::array<timespec, 2> times{};
  if (!path ||
      (call.times != 0 && !sys::read_memory_of(request.caller, call.times,
                                               std::as_writable_bytes(std::span(times))))) {
    // Where the host may not read the caller's memory, shutil.copy should still work.
    return errno == EPERM || errno == ENOSYS ? 0 : errno;
  }
  const sys::Fd file = open_target(request.caller, call, *path);
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return errno;
  // Otherwise the thread id, and so all that was read, may have been a stranger's.
  if (!confine::is_still_waiting(listener, request)) return ESRCH;

  const std::string link = sys::path_of_descriptor(file.get());
  // A copy into another writable folder must not fail on its last call.
  if (!is_within(link, workspace_)) return is_within(link, other_writable_) ? 0 : EPERM;
  // The host may be able to override a file's owner, which the code must not.
  if (status.st_uid != ::geteuid()) return EPERM;
  if (call.mode && S_ISLNK(status.st_mode)) return EOPNOTSUPP;
  const int result =
      call.mode ? ::chmod(link.c_str(), tame(*call.mode, status))
                : ::utimensat(AT_FDCWD, link.c_str(), call.times != 0 ? times.data() : nullptr, 0);
  return result == 0 ? 0 : errno;
}

}  // namespace stepbox::host
