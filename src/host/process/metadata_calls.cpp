#include "host/process/metadata_calls.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <optional>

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
sys::Fd open_target(const confine::CallerView& view, pid_t caller, const Call& call,
                    const std::string& path) {
  if (!call.path) return confine::CallerView::descriptor(caller, call.folder);
  if (path.empty() && (call.flags & AT_EMPTY_PATH) != 0) {
    return call.folder == AT_FDCWD ? view.open(caller, AT_FDCWD, ".")
                                   : confine::CallerView::descriptor(caller, call.folder);
  }
  return view.open(caller, call.folder, path, (call.flags & AT_SYMLINK_NOFOLLOW) == 0);
}

// No set-id program is left for another user to run. A folder stays searchable, or its contents
// would be hidden from the disk meter.
mode_t tame(mode_t mode, const struct stat& status) {
  mode &= ALLPERMS;
  return S_ISDIR(status.st_mode) ? mode | S_IXUSR : mode & ~mode_t{S_ISUID | S_ISGID};
}

}  // namespace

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
  const sys::Fd file = open_target(*view_, request.caller, call, *path);
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return errno;
  // Otherwise the thread id, and so all that was read, may have been a stranger's.
  if (!confine::is_still_waiting(listener, request)) return ESRCH;

  using enum confine::CallerView::Place;
  // A copy into another writable folder must not fail on its last call.
  if (const auto place = view_->place_of(file); place != kOwn)
    return place == kWritable ? 0 : EPERM;
  // Its other name may be in such a folder.
  if (may_link_in_ && status.st_nlink > 1 && !S_ISDIR(status.st_mode)) return EPERM;
  // The host may be able to override a file's owner, which the code must not.
  if (status.st_uid != ::geteuid()) return EPERM;
  if (call.mode && S_ISLNK(status.st_mode)) return EOPNOTSUPP;
  const std::string link = sys::path_of_descriptor(file.get());
  const int result =
      call.mode ? ::chmod(link.c_str(), tame(*call.mode, status))
                : ::utimensat(AT_FDCWD, link.c_str(), call.times != 0 ? times.data() : nullptr, 0);
  return result == 0 ? 0 : errno;
}

}  // namespace stepbox::host
