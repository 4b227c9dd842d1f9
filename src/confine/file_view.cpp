#include "confine/file_view.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "confine/kernel.h"
#include "confine/mounts.h"
#include "sys/file_status.h"

namespace stepbox::confine {
namespace {

// The code can pass through such a folder and cannot list it, as under Landlock.
constexpr mode_t kOnlySearchable = 0111;

// "/" is below whatever is mounted on it, and "/.." is the last of those mounts.
sys::Fd open_top_mount() {
  return sys::Fd(sys::check(::open("/..", O_PATH | O_CLOEXEC), "open the new root folder"));
}

// It lies on the old one, so the host reads the true paths of the worker's files in /proc.
sys::Fd mount_empty_root() {
  sys::check(::mount("stepbox", "/", "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=111"),
             "mount a new root folder");
  sys::Fd root = open_top_mount();
  const auto old_root = sys::status_at(AT_FDCWD, "/");
  const auto new_root = sys::status_of(root);
  errno = ESTALE;
  if (!old_root || !new_root || old_root->id == new_root->id) sys::fail("find the new root folder");
  return root;
}

// With no capability, no chroot and no descriptor of a folder outside, there is no way back.
void make_it_the_root(const sys::Fd& root) {
  sys::check(::fchdir(root.get()), "enter the new root folder");
  sys::check(::chroot("."), "change the root folder");
}

std::uint64_t attributes_for(FileView::Rights rights) {
  return kernel::kMountNoSetId | (rights.writes ? 0 : kernel::kMountReadOnly) |
         (rights.runs ? 0 : kernel::kMountNoPrograms) |
         (rights.opens_devices ? 0 : kernel::kMountNoDevices);
}

}  // namespace

void FileView::add_way(const Route& route) {
  const auto add_folders = [&](std::string_view path) {
    for (; !path.empty(); path = path.substr(0, path.rfind('/'))) folders_.emplace(path);
  };
  add_folders(std::string_view(route.real_path).substr(0, route.real_path.rfind('/')));
  for (const std::string& folder : route.turns) add_folders(folder);
  links_.insert(route.links.begin(), route.links.end());
}

void FileView::add_grant(const std::string& real_path, Rights rights) {
  grants_[real_path] = grants_[real_path] | rights;
}

void FileView::make_ways(const sys::Fd& root) const {
  const auto is_hidden = [&](std::string_view path) {
    for (; !path.empty(); path = path.substr(0, path.rfind('/'))) {
      if (grants_.contains(std::string(path))) return true;
    }
    return false;
  };
  const auto make = [&](const std::string& path, int result) {
    if (result != 0 && errno != EEXIST) sys::fail("make " + path + " in the new root folder");
  };
  for (const std::string& path : folders_) {
    if (!is_hidden(path)) make(path, ::mkdirat(root.get(), &path[1], kOnlySearchable));
  }
  // Programs then learn that these are closed to them, and the shim can stand in.
  for (const char* closed : {"proc/self", "proc/thread-self"}) ::mkdirat(root.get(), closed, 0);
  for (const auto& [path, text] : links_) {
    if (!is_hidden(path)) make(path, ::symlinkat(text.c_str(), root.get(), &path[1]));
  }
}

void FileView::enter(const std::map<std::string, sys::Fd>& opened) const {
  const sys::Fd empty_root = mount_empty_root();
  // Or a grant of the old root folder would bring this one with it.
  sys::check(::mount(nullptr, "/..", nullptr, MS_UNBINDABLE, nullptr), "keep the new root apart");
  make_ways(empty_root);
  sys::Fd root = open_top_mount();
  std::vector<std::pair<std::string, Rights>> mounted;
  for (const auto& [path, own_rights] : grants_) {
    const auto above = std::find_if(mounted.rbegin(), mounted.rend(), [&, &path = path](auto& one) {
      return is_within(path, one.first);
    });
    const bool is_in_mount = above != mounted.rend();
    const Rights rights = is_in_mount ? own_rights | above->second : own_rights;
    if (is_in_mount && rights == above->second) continue;

    const auto given = opened.find(path);
    const sys::Fd found(given != opened.end() ? -1
                                              : ::open(path.empty() ? "/" : path.c_str(), O_PATH));
    const sys::Fd& source = given != opened.end() ? given->second : found;
    if (!source) continue;
    const sys::Fd mount = path.empty()
                              ? mounts::mount_at(AT_FDCWD, "/..", root, source)
                              : mounts::mount_below(root, path.substr(1), source, is_in_mount);
    if (!mount) continue;
    // A link such as /proc/PID/exe leads to a file in the old mounts, which are not read-only.
    mounts::restrict(
        mount, attributes_for(rights) | (is_within(path, "/proc") ? kernel::kMountNoLinks : 0));
    if (path.empty()) {
      root = open_top_mount();
      mounts::restrict(sys::Fd(::openat(root.get(), "proc", O_PATH)), kernel::kMountNoLinks);
    }
    mounted.emplace_back(path, rights);
  }
  mounts::restrict(empty_root, kernel::kMountReadOnly, false);
  make_it_the_root(root);
}

void FileView::try_out() {
  const sys::Fd root = mount_empty_root();
  mounts::restrict(root, kernel::kMountReadOnly | kernel::kMountNoLinks, false);
  make_it_the_root(root);
  // An outer sandbox can make a call succeed and do nothing.
  struct statvfs facts{};
  sys::check(::fstatvfs(root.get(), &facts), "look at the new root folder");
  errno = ENOSYS;
  if ((facts.f_flag & ST_RDONLY) == 0) sys::fail("make a mount read-only");
  const bool sees_old_root = ::access("/dev", F_OK) == 0;
  errno = ENOSYS;
  if (sees_old_root) sys::fail("change the root folder");
}

}  // namespace stepbox::confine
