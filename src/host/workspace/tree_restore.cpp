#include "host/workspace/tree_restore.h"

#include <unistd.h>

#include <cstdio>
#include <set>

#include "sys/beneath.h"
#include "sys/file_content.h"
#include "sys/tree.h"

namespace stepbox::host {
namespace {

bool is_file(const std::optional<Entry>& entry) { return entry && entry->status.is_file(); }

// Whether what is there can stay, perhaps with other contents.
bool can_stay(const Entry& present, const std::optional<Entry>& wanted) {
  if (!wanted || present.status.type() != wanted->status.type()) return false;
  return present.status.is_folder() ||
         (present.status.id == wanted->status.id && present.target == wanted->target);
}

void set_mode(int handle, mode_t mode) { ::chmod(sys::path_of_descriptor(handle).c_str(), mode); }

// Removes what is in the way, innermost first, and then makes what is missing, outermost first.
// An inode that is wanted under another name waits in a scratch folder in between.
// Root can read another user's file, and the code cannot. Made anew as root's, it would be the
// code's. Any other host copies only what the code can read too, and cannot give a file away.
bool give_to_owner(int file, const sys::FileStatus& status) {
  if (::geteuid() != 0 || (status.owner == 0 && status.group == ::getegid())) return true;
  return ::fchownat(file, "", status.owner, status.group, AT_EMPTY_PATH) == 0;
}

class Restorer {
 public:
  Restorer(int root, const RestorePlan& plan, const CopyStore& copies)
      : root_(root), plan_(plan), copies_(copies) {}

  Failures run() {
    for (const auto& [path, target] : plan_) inspect(path, target);
    for (auto at = plan_.rbegin(); at != plan_.rend(); ++at) clear(at->first, at->second);
    folder_.reset();
    for (const auto& [path, target] : plan_) {
      if (target.entry && !failures_.contains(path) && !make(path, *target.entry)) fail(path);
    }
    for (auto at = plan_.rbegin(); at != plan_.rend(); ++at) {
      if (at->second.entry && !failures_.contains(at->first)) finish(at->first, at->second);
    }
    // What could not be moved back stays there, and is not lost.
    if (!scratch_.empty()) ::unlinkat(root_, scratch_.c_str(), AT_REMOVEDIR);
    return std::move(failures_);
  }

 private:
  void fail(const std::string& path) { failures_.emplace(path, NotRestored::kFailed); }

  void fail_for_lack_of_copy(const std::string& path, const sys::FileId& id) {
    failures_.emplace(path,
                      copies_.is_too_large(id) ? NotRestored::kTooLarge : NotRestored::kFailed);
  }

  // Neighbours in the plan mostly share their folder. -1 if it is missing.
  int folder_of(const std::string& path) {
    if (!folder_ || folder_path_ != sys::parent_of(path)) {
      folder_path_ = sys::parent_of(path);
      folder_ = sys::find_folder(root_, folder_path_);
    }
    return folder_.get();
  }

  void inspect(const std::string& path, const Target& target) {
    if (target.entry && !target.entry->status.is_folder()) wanted_.insert(target.entry->status.id);
    auto entry = read_entry(folder_of(path), sys::name_of(path));
    if (!entry) return;
    if (entry->status.is_folder() && (entry->status.mode & S_IRWXU) != S_IRWXU) {
      if (const sys::Fd folder = sys::find_folder(root_, path)) set_mode(folder.get(), S_IRWXU);
    }
    if (can_stay(*entry, target.entry)) homes_.emplace(entry->status.id, path);
    surviving_.insert(entry->status.id);
    present_.emplace(path, std::move(*entry));
  }

  void clear(const std::string& path, const Target& target) {
    const auto present = present_.find(path);
    if (is_file(target.entry)) {
      const sys::FileId& id = target.entry->status.id;
      // The original is lost, so whatever has taken its place is better than nothing.
      if (!copies_.has(id) && !surviving_.contains(id)) return fail_for_lack_of_copy(path, id);
    }
    if (present == present_.end() || can_stay(present->second, target.entry)) return;
    const sys::FileStatus status = present->second.status;
    const int folder = folder_of(path);
    const char* name = sys::name_of(path);
    bool is_gone = false;
    if (status.is_folder()) {
      is_gone = ::unlinkat(folder, name, AT_REMOVEDIR) == 0 ||
                (target.removes_unknown_contents &&
                 sys::remove_tree(sys::path_of_descriptor(folder) + "/" + name));
      // A new folder may hold a file that has to stay.
      if (!is_gone && !target.entry && errno == ENOTEMPTY) return;
    } else if (wanted_.contains(status.id) && !homes_.contains(status.id)) {
      is_gone = set_aside(folder, name, status.id);
    } else {
      is_gone = ::unlinkat(folder, name, 0) == 0;
    }
    if (!is_gone) fail(path);
    present_.erase(present);
  }

  bool set_aside(int folder, const char* name, const sys::FileId& id) {
    if (scratch_.empty()) {
      scratch_ = sys::scratch_name();
      ::mkdirat(root_, scratch_.c_str(), S_IRWXU);
    }
    const std::string path = sys::join(scratch_, std::to_string(homes_.size()));
    const sys::Fd scratch = sys::find_folder(root_, scratch_);
    if (::renameat(folder, name, scratch.get(), sys::name_of(path)) != 0) return false;
    homes_.emplace(id, path);
    return true;
  }

  bool make(const std::string& path, const Entry& entry) {
    if (present_.contains(path)) return true;
    const int folder = folder_of(path);
    const char* name = sys::name_of(path);
    const sys::FileStatus& status = entry.status;
    if (status.is_folder()) return make_anew(folder, name, entry);
    const bool is_made = reuse_inode(status.id, folder, name) || make_anew(folder, name, entry);
    if (is_made) homes_[status.id] = path;
    return is_made;
  }

  static bool make_anew(int folder, const char* name, const Entry& entry) {
    const sys::FileStatus& status = entry.status;
    const mode_t mode = status.type() | status.permissions_without_set_id();
    const int result = status.is_folder()     ? ::mkdirat(folder, name, S_IRWXU)
                       : S_ISLNK(status.mode) ? ::symlinkat(entry.target.c_str(), folder, name)
                                              : ::mknodat(folder, name, mode, 0);
    if (result != 0) return false;
    const sys::Fd made(::openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    if (made && give_to_owner(made.get(), status)) return true;
    ::unlinkat(folder, name, status.is_folder() ? AT_REMOVEDIR : 0);
    return false;
  }

  bool reuse_inode(const sys::FileId& id, int folder, const char* name) {
    if (const auto home = homes_.find(id); home != homes_.end()) {
      const std::string& path = home->second;
      const sys::Fd from = sys::find_folder(root_, sys::parent_of(path));
      const bool is_aside = !scratch_.empty() && sys::parent_of(path) == scratch_;
      return (is_aside ? ::renameat(from.get(), sys::name_of(path), folder, name)
                       : ::linkat(from.get(), sys::name_of(path), folder, name, 0)) == 0;
    }
    const auto link = [&](const sys::Fd& handle) {
      const auto status = sys::status_of(handle);
      return status && status->id == id &&
             ::linkat(AT_FDCWD, sys::path_of_descriptor(handle.get()).c_str(), folder, name,
                      AT_SYMLINK_FOLLOW) == 0;
    };
    if (link(sys::Fd(::open(copies_.link_to(id).c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)))) {
      return true;
    }
    for (const std::string& other : copies_.names_of(id)) {
      if (link(sys::find_entry(root_, other))) return true;
    }
    return false;
  }

  void finish(const std::string& path, const Target& target) {
    const sys::FileStatus& wanted = target.entry->status;
    if (S_ISLNK(wanted.mode)) return;
    const sys::Fd handle(
        ::openat(folder_of(path), sys::name_of(path), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    const auto status = sys::status_of(handle);
    if (!status || status->type() != wanted.type()) return fail(path);
    if (wanted.is_file() && copies_.has(wanted.id)) {
      if (!copies_.put_back(wanted.id, handle.get(), target.must_compare)) fail(path);
      return;
    }
    if (wanted.is_file() && (target.must_compare || !status->has_content_of(wanted))) {
      fail_for_lack_of_copy(path, wanted.id);
    }
    if (status->mode != wanted.mode) set_mode(handle.get(), wanted.permissions_without_set_id());
  }

  const int root_;
  const RestorePlan& plan_;
  const CopyStore& copies_;
  std::map<std::string, Entry> present_;
  std::set<sys::FileId> wanted_;
  std::set<sys::FileId> surviving_;
  // For a file of the plan, where its inode, or the one that stands for it, can be found.
  std::map<sys::FileId, std::string> homes_;
  std::string scratch_;
  std::string folder_path_;
  sys::Fd folder_;
  Failures failures_;
};

}  // namespace

Failures restore_tree(int root, const RestorePlan& plan, const CopyStore& copies) {
  return Restorer(root, plan, copies).run();
}

bool unshare_file(int root, const std::string& path) {
  const sys::Fd folder = sys::find_folder(root, sys::parent_of(path));
  const sys::Fd handle = sys::find_entry(root, path);
  const sys::Fd original = sys::open_regular_as_owner(handle.get(), O_RDONLY);
  const auto status = sys::status_of(original.get());
  if (!original || !status) return false;
  const std::string scratch = sys::scratch_name();
  const sys::Fd copy(::openat(folder.get(), scratch.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                              status->permissions_without_set_id()));
  if (copy && give_to_owner(copy.get(), *status) && sys::copy_content(original.get(), copy.get()) &&
      ::renameat(folder.get(), scratch.c_str(), folder.get(), sys::name_of(path)) == 0) {
    return true;
  }
  ::unlinkat(folder.get(), scratch.c_str(), 0);
  return false;
}

}  // namespace stepbox::host
