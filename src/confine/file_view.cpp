#include "confine/file_view.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "confine/kernel.h"
#include "confine/mounts.h"
#include "sys/beneath.h"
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

// A link such as /proc/PID/exe leads to a file in the old mounts, which are not read-only.
std::uint64_t attributes_for(const std::string& path, FileView::Rights rights) {
  return kernel::kMountNoSetId | (rights.writes ? 0 : kernel::kMountReadOnly) |
         (rights.runs ? 0 : kernel::kMountNoPrograms) |
         (rights.opens_devices ? 0 : kernel::kMountNoDevices) |
         (is_within(path, "/proc") ? kernel::kMountNoLinks : 0);
}

// Empty if it has gone, or if a link has been put on its way.
sys::Fd open_real_path(const std::string& path) {
  sys::Fd file(::open(path.empty() ? "/" : path.c_str(), O_PATH | O_CLOEXEC));
  // That is quicker than a name at a time, but the kernel may spell the path otherwise.
  if (!file || sys::read_link(AT_FDCWD, sys::path_of_descriptor(file.get()).c_str()) == path) {
    return file;
  }
  Route route = trace_route(path);
  return route.links.empty() ? std::move(route.target) : sys::Fd();
}

// Nobody else can change the new root folder, which is the current one, so here a path will do.
void mount_in_root(const sys::Fd& source, const std::string& path, bool is_folder,
                   std::uint64_t attributes) {
  const char* const point = path.empty() ? "/.." : &path[1];
  if (is_folder ? ::mkdir(point, 0) != 0 : ::mknod(point, S_IFREG, 0) != 0) {
    if (errno != EEXIST) sys::fail("make the mount point " + path);
  }
  if (::mount(sys::path_of_descriptor(source.get()).c_str(), point, nullptr, MS_BIND | MS_REC,
              nullptr) != 0) {
    sys::fail("mount " + path);
  }
  mounts::restrict(AT_FDCWD, point, attributes);
  if (path.empty()) mounts::restrict(AT_FDCWD, "/../proc", kernel::kMountNoLinks);
}

}  // namespace

void FileView::add_folders_above(std::string_view path) {
  while (!(path = sys::parent_of(path)).empty()) folders_.emplace(path);
}

void FileView::add_link(const std::string& real_path, const std::string& text) {
  add_folders_above(real_path);
  links_[real_path] = text;
}

void FileView::add_grant(const Route& route, Rights rights) {
  add_folders_above(route.real_path);
  for (const std::string& folder : route.turns) add_folders_above(folder + "/");
  for (const auto& [path, text] : route.links) add_link(path, text);
  const auto status = sys::status_of(route.target);
  Grant& grant = grants_[route.real_path];
  grant = {grant.rights | rights, status && status->is_folder()};
}

bool FileView::is_in_grant(std::string_view path) const {
  while (!path.empty() && !grants_.contains(path)) path = sys::parent_of(path);
  return grants_.contains(path);
}

void FileView::make_ways() const {
  for (const std::string& path : folders_) {
    if (!is_in_grant(path)) sys::check(::mkdir(&path[1], kOnlySearchable), "make a folder's image");
  }
  for (const auto& [path, text] : links_) {
    if (!is_in_grant(path)) sys::check(::symlink(text.c_str(), &path[1]), "make a link's image");
  }
  // Programs then learn that these are closed to them, and the shim can stand in.
  for (const char* closed : {"proc/self", "proc/thread-self"}) ::mkdir(closed, 0);
}

void FileView::enter(const std::map<std::string, sys::Fd>& opened) const {
  const sys::Fd empty_root = mount_empty_root();
  // Or a grant of the old root folder would bring this one with it.
  sys::check(::mount(nullptr, "/..", nullptr, MS_UNBINDABLE, nullptr), "keep the new root apart");
  sys::check(::fchdir(empty_root.get()), "enter the new root folder");
  make_ways();
  std::vector<std::pair<std::string_view, Rights>> mounted;
  for (const auto& [path, grant] : grants_) {
    const auto holds_it = [&path = path](const auto& one) {
      return is_within(path, std::string(one.first));
    };
    const auto above = std::find_if(mounted.rbegin(), mounted.rend(), holds_it);
    const bool is_in_mount = above != mounted.rend();
    const Rights rights = is_in_mount ? grant.rights | above->second : grant.rights;
    if (is_in_mount && rights == above->second) continue;
    const auto given = opened.find(path);
    const sys::Fd found = given == opened.end() ? open_real_path(path) : sys::Fd();
    const sys::Fd& source = given == opened.end() ? found : given->second;
    if (!source) continue;
    if (is_in_mount) {
      const sys::Fd mount = mounts::mount_below(open_top_mount(), &path[1], source, true);
      if (!mount) continue;
      mounts::restrict(mount.get(), "", attributes_for(path, rights));
    } else {
      mount_in_root(source, path, grant.is_folder, attributes_for(path, rights));
    }
    mounted.emplace_back(path, rights);
  }
  mounts::restrict(empty_root.get(), "", kernel::kMountReadOnly, false);
  make_it_the_root(open_top_mount());
}

void FileView::try_out() {
  const sys::Fd root = mount_empty_root();
  mounts::restrict(root.get(), "", kernel::kMountReadOnly | kernel::kMountNoLinks, false);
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
