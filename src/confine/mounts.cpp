#include "confine/mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "confine/kernel.h"
#include "confine/route.h"
#include "confine/syscalls.h"
#include "sys/file_status.h"

namespace stepbox::confine::mounts {
namespace {

void write_setting(const char* path, const std::string& text) {
  const sys::Fd file(sys::check(::open(path, O_WRONLY | O_CLOEXEC), path));
  sys::check(::write(file.get(), text.data(), text.size()), std::string("write ") + path);
}

sys::Fd open_entry(int folder, const std::string& name) {
  return sys::Fd(::openat(folder, name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

// Returns the new mount, which is at `name` in `folder`.
sys::Fd mount_at(int folder, const std::string& name, const sys::Fd& point, const sys::Fd& source) {
  sys::check(
      ::mount(sys::path_of_descriptor(source.get()).c_str(),
              sys::path_of_descriptor(point.get()).c_str(), nullptr, MS_BIND | MS_REC, nullptr),
      "mount " + name);
  sys::Fd mounted = open_entry(folder, name);
  const auto found = sys::status_of(mounted);
  const auto wanted = sys::status_of(source);
  errno = ESTALE;
  if (!found || !wanted || found->id != wanted->id) sys::fail("find the mount " + name);
  return mounted;
}

// Whatever else has the name gives way, a link above all.
sys::Fd make_entry(int folder, const std::string& name, bool is_folder) {
  const auto is_fit = [&](const sys::Fd& entry) {
    const auto status = sys::status_of(entry);
    return status && (is_folder ? status->is_folder() : status->is_file());
  };
  if (sys::Fd entry = open_entry(folder, name); is_fit(entry)) return entry;
  if (::unlinkat(folder, name.c_str(), 0) != 0) ::unlinkat(folder, name.c_str(), AT_REMOVEDIR);
  sys::check(is_folder ? ::mkdirat(folder, name.c_str(), 0700)
                       : ::mknodat(folder, name.c_str(), S_IFREG | 0600, 0),
             "make the mount point " + name);
  sys::Fd entry = open_entry(folder, name);
  errno = ESTALE;
  if (!is_fit(entry)) sys::fail("open the mount point " + name);
  return entry;
}

// A read-only mount alone lets a device be opened for writing.
constexpr std::uint64_t kOnlyReadable = kernel::kMountReadOnly | kernel::kMountNoDevices;

}  // namespace

sys::Fd mount_below(const sys::Fd& top, std::string_view rest, const sys::Fd& source,
                    bool is_in_mount) {
  const auto status = sys::status_of(source);
  if (!status) sys::fail("look at " + std::string(rest));
  sys::Fd folder;
  for (;;) {
    const std::string name(rest.substr(0, rest.find('/')));
    const bool is_last = name.size() == rest.size();
    const int at = folder ? folder.get() : top.get();
    sys::Fd entry =
        is_in_mount ? open_entry(at, name) : make_entry(at, name, !is_last || status->is_folder());
    if (is_in_mount) {
      if (const auto found = sys::status_of(entry); !found || S_ISLNK(found->mode)) return {};
    }
    if (is_last) return mount_at(at, name, entry, source);
    folder = std::move(entry);
    rest.remove_prefix(name.size() + 1);
  }
}

void restrict(int folder, const char* mount, std::uint64_t attributes, bool is_recursive) {
  kernel::MountAttributes change{.set = attributes};
  sys::check(
      ::syscall(nr::kMountSetattr.native(), folder, mount,
                AT_EMPTY_PATH | (is_recursive ? kernel::kAtRecursive : 0), &change, sizeof change),
      "take rights from a mount");
}

int try_out(void (*more)()) {
  const pid_t child = ::fork();
  if (child < 0) return errno;
  if (child == 0) {
    try {
      enter_user_namespace();
      enter_mount_namespace();
      const sys::Fd folder = open_entry(AT_FDCWD, "/dev");
      restrict(mount_at(AT_FDCWD, "/dev", folder, folder).get(), "", kOnlyReadable);
      if (more != nullptr) more();
    } catch (const std::system_error& fault) {
      ::_exit(fault.code().value());
    }
    ::_exit(0);
  }
  int status = 0;
  if (sys::retry_interrupted([&] { return ::waitpid(child, &status, 0); }) < 0) return errno;
  return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

void enter_user_namespace() {
  const auto as_itself = [](unsigned id) {
    return std::to_string(id) + " " + std::to_string(id) + " 1";
  };
  const std::string user = as_itself(::geteuid());
  const std::string group = as_itself(::getegid());
  sys::check(::unshare(CLONE_NEWUSER), "make a user namespace");
  write_setting("/proc/self/setgroups", "deny");
  write_setting("/proc/self/gid_map", group);
  write_setting("/proc/self/uid_map", user);
}

void enter_mount_namespace() {
  sys::check(::unshare(CLONE_NEWNS), "make a mount namespace");
  // What the machine mounts later would arrive below a read-only mount as writable.
  sys::check(::mount(nullptr, "/", nullptr, MS_PRIVATE | MS_REC, nullptr), "detach the mounts");
}

void cover(const std::string& target, const sys::Fd& source, const std::vector<Kept>& kept) {
  const sys::Fd top = mount_at(AT_FDCWD, target, open_entry(AT_FDCWD, target), source);
  std::vector<const Kept*> hidden;
  for (const Kept& each : kept) {
    if (each.path != target && is_within(each.path, target)) hidden.push_back(&each);
  }
  // Folders before what is in them.
  std::ranges::sort(hidden, {}, [](const Kept* each) {
    return std::pair(each->path.size(), !each->is_writable);
  });
  for (auto next = hidden.begin(); next != hidden.end(); ++next) {
    const Kept& each = **next;
    const auto holds_it = [&](const Kept* earlier) { return is_within(each.path, earlier->path); };
    const auto suffices = [&](const Kept* earlier) {
      return holds_it(earlier) && (earlier->is_writable || !each.is_writable);
    };
    if (std::any_of(hidden.begin(), next, suffices)) continue;
    // A link on the way leads to a real path, which is kept too.
    const sys::Fd mount = mount_below(top, std::string_view(each.path).substr(target.size() + 1),
                                      each.source, std::any_of(hidden.begin(), next, holds_it));
    // It would have the rights of the writable folder above it.
    if (mount && !each.is_writable) restrict(mount.get(), "", kOnlyReadable);
  }
}

}  // namespace stepbox::confine::mounts
