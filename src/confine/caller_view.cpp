#include "confine/caller_view.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <unistd.h>

#include <algorithm>

#include "confine/route.h"
#include "confine/syscalls.h"
#include "sys/file_status.h"
#include "sys/proc_files.h"

namespace stepbox::confine {
namespace {

// A magic link in /proc could lead into another mount namespace, where the same path is another
// file.
sys::Fd resolve(int folder, const std::string& path, bool follows_last, std::uint64_t limits) {
  constexpr int kAttempts = 8;  // Any rename on the machine can make a limited look-up give up.
  open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS | limits};
  if (!follows_last) how.flags |= O_NOFOLLOW;
  for (int attempt = 1;; ++attempt) {
    sys::Fd file(
        static_cast<int>(::syscall(nr::kOpenat2.native(), folder, path.c_str(), &how, sizeof how)));
    if (file || errno != EAGAIN || attempt == kAttempts) return file;
  }
}

sys::Fd follow_entry(pid_t caller, const std::string& leaf) {
  return sys::Fd(::open(sys::proc_path(caller, leaf).c_str(), O_PATH | O_CLOEXEC));
}

// In the mount namespace from which it was opened.
std::string path_of(const sys::Fd& file) {
  return sys::read_link(AT_FDCWD, sys::path_of_descriptor(file.get()).c_str());
}

bool is_at(const sys::Fd& file, const std::string& real_path) {
  const auto status = sys::status_of(file);
  if (!status || status->links == 0) return status.has_value();
  const auto there = sys::status_of(resolve(AT_FDCWD, real_path, false, RESOLVE_NO_SYMLINKS));
  return there && there->id == status->id;
}

}  // namespace

CallerView::CallerView(const Grants& grants, bool has_own_mounts)
    : has_own_mounts_(has_own_mounts) {
  for (const std::string& path : grants.write) {
    if (const Route route = trace_route(path); route.target) writable_.push_back(route.real_path);
  }
  const auto add = [&](const std::string& path, const std::string& target) {
    const Route route = trace_route(path);
    std::vector<std::string> steering = writable_;
    steering.push_back(route.real_path);
    // As for the grant itself: an earlier worker may have put a link there.
    if (!route.target || route.is_steered_from(steering)) return;
    own_.push_back({route.real_path, route.real_path});
    if (has_own_mounts && !target.empty()) {
      own_.push_back({trace_route(target).real_path, route.real_path});
    }
  };
  for (const std::string& path : grants.own) add(path, "");
  for (const Cover& cover : grants.covers) add(cover.source, cover.target);
}

sys::Fd CallerView::descriptor(pid_t caller, int number) {
  sys::Fd file = follow_entry(caller, "fd/" + std::to_string(number));
  if (!file && errno == ENOENT) errno = EBADF;
  return file;
}

sys::Fd CallerView::open(pid_t caller, int folder, const std::string& path,
                         bool follows_last) const {
  // libc names an O_PATH descriptor in this way. To the host, /proc/self is the host.
  constexpr std::string_view kOwnDescriptors = "/proc/self/fd/";
  if (path.starts_with(kOwnDescriptors) &&
      path.find_first_not_of("0123456789", kOwnDescriptors.size()) == std::string::npos) {
    sys::Fd file = follow_entry(caller, "fd/" + path.substr(kOwnDescriptors.size()));
    if (!file && errno == ENOENT) errno = EBADF;
    return file;
  }
  sys::Fd base;
  if (!path.starts_with('/')) {
    base = folder == AT_FDCWD ? follow_entry(caller, "cwd") : descriptor(caller, folder);
    if (!base) return base;
  }
  if (!has_own_mounts_) return resolve(base ? base.get() : AT_FDCWD, path, follows_last, 0);
  if (base) {
    sys::Fd file = resolve(base.get(), path, follows_last, RESOLVE_BENEATH);
    if (file || errno != EXDEV) return file;
  }
  const sys::Fd root = follow_entry(caller, "root");
  if (!root) return {};
  return resolve(root.get(), base ? path_of(base) + "/" + path : path, follows_last,
                 RESOLVE_IN_ROOT);
}

CallerView::Place CallerView::place_of(const sys::Fd& file) const {
  const std::string path = path_of(file);
  if (!path.starts_with('/')) return Place::kElsewhere;
  for (const auto& [seen_as, real_path] : own_) {
    if (!is_within(path, seen_as)) continue;
    // The code can move a mount, by renaming a folder above it. So its path proves nothing.
    if (!has_own_mounts_ || is_at(file, real_path + path.substr(seen_as.size())))
      return Place::kOwn;
  }
  const auto holds_it = [&](const std::string& folder) { return is_within(path, folder); };
  return std::ranges::any_of(writable_, holds_it) ? Place::kWritable : Place::kElsewhere;
}

}  // namespace stepbox::confine
