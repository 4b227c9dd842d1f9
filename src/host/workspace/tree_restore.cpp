#include "host/workspace/tree_restore.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <set>

#include "host/workspace/file_names.h"
#include "sys/beneath.h"
#include "sys/file_content.h"
#include "sys/lookup_faults.h"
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

bool set_mode(int handle, mode_t mode) {
  return ::chmod(sys::path_of_descriptor(handle).c_str(), mode) == 0 || errno == EPERM;
}

// Root can read another user's file, and the code cannot. Made anew as root's, it would be the
// code's. Any other host copies only what the code can read too, and cannot give a file away.
bool give_to_owner(int file, const sys::FileStatus& status) {
  if (::geteuid() != 0 || (status.owner == 0 && status.group == ::getegid())) return true;
  return ::fchownat(file, "", status.owner, status.group, AT_EMPTY_PATH) == 0;
}

bool make_anew(int folder, const char* name, const Entry& entry) {
  const sys::FileStatus& status = entry.status;
  const mode_t mode = status.type() | status.permissions_without_set_id();
  const int result = status.is_folder()     ? ::mkdirat(folder, name, S_IRWXU)
                     : S_ISLNK(status.mode) ? ::symlinkat(entry.target.c_str(), folder, name)
                                            : ::mknodat(folder, name, mode, 0);
  if (result != 0) return false;
  const sys::Fd made = sys::look_up(folder, name, O_PATH | O_NOFOLLOW);
  if (made && give_to_owner(made.get(), status)) return true;
  ::unlinkat(folder, name, status.is_folder() ? AT_REMOVEDIR : 0);
  return false;
}

// First does all that can be refused for lack of room, and changes nothing that is wanted. Then it
// removes what is in the way, innermost first, and puts in what is missing, outermost first. That
// waits in a scratch folder until it is whole, and takes its place by one rename.
class Restorer {
 public:
  Restorer(int root, const RestorePlan& plan, const CopyStore& copies, const std::string& scratch)
      : root_(root), plan_(plan), copies_(copies), scratch_name_(scratch) {}

  Failures run() {
    const sys::LookupFaults faults;
    for (const auto& [path, target] : plan_) inspect(path, target);
    if (!faults.any()) {
      for (const auto& [path, target] : plan_) make_room(path, target);
      for (const auto& [path, target] : plan_) prepare(path, target);
    }
    // What was not seen may be taken for gone.
    for (const auto& [path, target] : plan_) {
      if (faults.any()) fail(path);
    }
    spread_failures();

    for (auto at = plan_.rbegin(); at != plan_.rend(); ++at) {
      if (!failures_.contains(at->first)) clear(at->first, at->second);
    }
    folder_.reset();
    for (const auto& [path, target] : plan_) {
      if (target.entry && !failures_.contains(path) && !place(path, *target.entry)) fail(path);
    }
    for (auto at = plan_.rbegin(); at != plan_.rend(); ++at) {
      if (at->second.entry && !failures_.contains(at->first)) finish(at->first, at->second);
    }
    for (const auto& [path, target] : plan_) {
      const std::string main(main_file_of(path));
      if (is_side_file(path) && ((failures_.contains(main) && changed_.contains(path)) ||
                                 (failures_.contains(path) && changed_.contains(main)))) {
        failures_[main] = NotRestored::kDamaged;
      }
    }
    tidy_up();
    return std::move(failures_);
  }

 private:
  // Where an inode, or the one that stands for it, can be found.
  struct Home {
    std::string path;
    bool is_in_scratch = false;
    // It has another name, or is a copy, so nothing is lost with this one.
    bool is_spare = false;
    bool has_content = false;
  };

  void fail(const std::string& path) { failures_.emplace(path, NotRestored::kFailed); }

  void fail_for_lack_of_copy(const std::string& path, const SavedFile& saved) {
    failures_.emplace(path, saved.is_too_large ? NotRestored::kTooLarge : NotRestored::kFailed);
  }

  // Neighbours in the plan mostly share their folder. -1 if it is missing.
  int folder_of(const std::string& path) {
    if (!folder_ || folder_path_ != sys::parent_of(path)) {
      folder_path_ = sys::parent_of(path);
      folder_ = sys::find_folder(root_, folder_path_);
    }
    return folder_.get();
  }

  int scratch() {
    if (!scratch_) {
      ::mkdirat(root_, scratch_name_.c_str(), S_IRWXU);
      scratch_ = sys::find_folder(root_, scratch_name_);
    }
    return scratch_.get();
  }

  std::string new_scratch_path() {
    return sys::join(scratch_name_, std::to_string(++last_number_));
  }

  bool is_side_file(const std::string& path) const {
    const auto main = plan_.find(std::string(main_file_of(path)));
    return main != plan_.end() && main->first != path && is_file(main->second.entry);
  }

  void inspect(const std::string& path, const Target& target) {
    if (target.entry && !target.entry->status.is_folder()) wanted_.insert(target.entry->status.id);
    auto entry = read_entry(folder_of(path), sys::name_of(path));
    if (!entry) return;
    if (entry->status.is_folder() && (entry->status.mode & S_IRWXU) != S_IRWXU) {
      if (const sys::Fd folder = sys::find_folder(root_, path)) set_mode(folder.get(), S_IRWXU);
    }
    if (can_stay(*entry, target.entry)) homes_.emplace(entry->status.id, Home{path});
    surviving_.emplace(entry->status.id, path);
    present_.emplace(path, std::move(*entry));
  }

  void make_room(const std::string& path, const Target& target) {
    const auto present = present_.find(path);
    if (present != present_.end() && !target.entry && !present->second.status.is_folder() &&
        !wanted_.contains(present->second.status.id) && !is_side_file(path) &&
        ::unlinkat(folder_of(path), sys::name_of(path), 0) == 0) {
      present_.erase(present);
    }
  }

  // Sees that the inode exists, and has room for its content.
  void prepare(const std::string& path, const Target& target) {
    if (!target.entry || target.entry->status.is_folder()) return;
    const sys::FileId& id = target.entry->status.id;
    const bool lacks_copy = is_file(target.entry) && !target.saved.has_content();
    if (!homes_.contains(id) && !surviving_.contains(id) &&
        !link_from_elsewhere(id, target.saved)) {
      // The original is lost, so whatever has taken its place is better than nothing.
      if (lacks_copy) return fail_for_lack_of_copy(path, target.saved);
      if (!make_in_scratch(target)) fail(path);
      return;
    }
    const auto home = homes_.find(id);
    if (lacks_copy || !is_file(target.entry) ||
        (home != homes_.end() && home->second.has_content)) {
      return;
    }
    const sys::Fd handle =
        sys::find_entry(root_, home != homes_.end() ? home->second.path : surviving_.at(id));
    const auto status = sys::status_of(handle);
    const bool is_back = status && !target.must_compare && target.saved.is_current(*status);
    if (!is_back && !target.saved.reserve(handle.get())) {
      fail(path);
      unchangeable_.insert(id);
    }
  }

  bool link_into_scratch(const sys::Fd& handle, const sys::FileId& id) {
    const std::string path = new_scratch_path();
    if (::linkat(AT_FDCWD, sys::path_of_descriptor(handle.get()).c_str(), scratch(),
                 sys::name_of(path), AT_SYMLINK_FOLLOW) != 0) {
      return false;
    }
    Home& home = homes_[id];
    home = {path, true, true, home.has_content};
    return true;
  }

  bool link_from_elsewhere(const sys::FileId& id, const SavedFile& saved) {
    const auto link = [&](const sys::Fd& handle) {
      const auto status = sys::status_of(handle);
      return status && status->id == id &&
             (link_into_scratch(handle, id) || link_into_scratch(handle, id));
    };
    if (std::ranges::any_of(copies_.names_of(id), [&](const std::string& other) {
          return link(sys::find_entry(root_, other));
        })) {
      return true;
    }
    if (saved.link) {
      const sys::Fd kept = sys::look_up(AT_FDCWD, saved.link->path().c_str(), O_PATH | O_NOFOLLOW);
      const auto status = sys::status_of(kept);
      // With any other name, it has been moved out of the workspace, and is no longer ours to
      // change.
      if (status && status->links <= StoredFile::count_links_to(id) && link(kept)) return true;
    }
    homes_.erase(id);
    return false;
  }

  bool make_in_scratch(const Target& target) {
    const std::string path = new_scratch_path();
    if (!make_anew(scratch(), sys::name_of(path), *target.entry)) return false;
    if (is_file(target.entry) &&
        target.saved.put_back(sys::find_entry(root_, path).get()) != SavedFile::Outcome::kDone) {
      ::unlinkat(scratch(), sys::name_of(path), 0);
      return false;
    }
    homes_[target.entry->status.id] = {path, true, true, true};
    return true;
  }

  // A journal that went back without its database, or the reverse, would ruin it. And an inode that
  // cannot be changed stays under the name that it has.
  void spread_failures() {
    if (failures_.empty()) return;
    std::set<std::string_view> mains;
    for (const auto& [path, why] : failures_) mains.insert(main_file_of(path));
    for (const auto& [path, target] : plan_) {
      const auto present = present_.find(path);
      const bool is_there = present != present_.end();
      if ((mains.contains(main_file_of(path)) && (is_there || target.entry)) ||
          (is_there && unchangeable_.contains(present->second.status.id))) {
        fail(path);
      }
    }
  }

  void clear(const std::string& path, const Target& target) {
    const auto present = present_.find(path);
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
      const std::string aside = new_scratch_path();
      is_gone = ::renameat(folder, name, scratch(), sys::name_of(aside)) == 0;
      if (is_gone) homes_.emplace(status.id, Home{aside, true});
    } else if (target.entry && !target.entry->status.is_folder()) {
      present_.erase(present);  // The rename that puts the other there removes it.
      return;
    } else {
      is_gone = ::unlinkat(folder, name, 0) == 0;
    }
    if (!is_gone) return fail(path);
    changed_.insert(path);
    present_.erase(present);
  }

  bool place(const std::string& path, const Entry& entry) {
    if (present_.contains(path)) return true;
    if (entry.status.is_folder()) return make_anew(folder_of(path), sys::name_of(path), entry);
    return move_in(path, entry.status.id);
  }

  bool move_in(const std::string& path, const sys::FileId& id) {
    const auto home = homes_.find(id);
    if (home == homes_.end() ||
        (!home->second.is_in_scratch &&
         !link_into_scratch(sys::find_entry(root_, home->second.path), id)) ||
        ::renameat(scratch(), sys::name_of(home->second.path), folder_of(path),
                   sys::name_of(path)) != 0) {
      return false;
    }
    home->second = {path, false, false, home->second.has_content};
    changed_.insert(path);
    return true;
  }

  void finish(const std::string& path, const Target& target) {
    const sys::FileStatus& wanted = target.entry->status;
    if (S_ISLNK(wanted.mode)) return;
    const sys::Fd handle = sys::look_up(folder_of(path), sys::name_of(path), O_PATH | O_NOFOLLOW);
    const auto status = sys::status_of(handle);
    if (!status || status->type() != wanted.type()) return fail(path);
    if (wanted.is_file() && homes_[wanted.id].has_content) {
      const bool is_other = status->id == wanted.id && replaced_.contains(wanted.id);
      if (is_other && !move_in(path, wanted.id)) failures_[path] = NotRestored::kDamaged;
    } else if (wanted.is_file() && target.saved.has_content()) {
      if (target.must_compare || !target.saved.is_current(*status))
        write(path, target, handle.get());
    } else {
      if (wanted.is_file() && (target.must_compare || !status->has_content_of(wanted))) {
        fail_for_lack_of_copy(path, target.saved);
      }
      if (status->mode != wanted.mode &&
          !set_mode(handle.get(), wanted.permissions_without_set_id())) {
        fail(path);
      }
    }
  }

  void write(const std::string& path, const Target& target, int handle) {
    using enum SavedFile::Outcome;
    const SavedFile::Outcome first = target.saved.put_back(handle);
    const SavedFile::Outcome last = first == kDone ? first : target.saved.put_back(handle);
    if (first == kUntouched && last == kUntouched) return fail(path);
    changed_.insert(path);
    if (last == kDone) {
      homes_.at(target.entry->status.id).has_content = true;
    } else if (!replace_with_copy(path, target)) {
      failures_[path] = NotRestored::kDamaged;
    }
  }

  // For a file that is half written, and takes no more writes. The copy itself needs none.
  bool replace_with_copy(const std::string& path, const Target& target) {
    const sys::FileId& id = target.entry->status.id;
    const sys::Fd copy = target.saved.content->open(O_PATH);
    if (!copy || !give_to_owner(copy.get(), target.entry->status) ||
        ::renameat(AT_FDCWD, target.saved.content->path().c_str(), folder_of(path),
                   sys::name_of(path)) != 0) {
      return false;
    }
    target.saved.content->remove();
    homes_[id] = {.path = path, .has_content = true};
    replaced_.insert(id);
    if (!target.saved.put_back_mode_and_time(copy.get())) fail(path);
    return true;
  }

  // What could not be moved back stays in the scratch folder, and is not lost.
  void tidy_up() {
    if (last_number_ == 0) return;
    for (const auto& [id, home] : homes_) {
      if (home.is_in_scratch && home.is_spare) ::unlinkat(scratch(), sys::name_of(home.path), 0);
    }
    if (::unlinkat(root_, scratch_name_.c_str(), AT_REMOVEDIR) != 0 && errno != ENOENT) {
      fail(scratch_name_);
    }
  }

  const int root_;
  const RestorePlan& plan_;
  const CopyStore& copies_;
  const std::string& scratch_name_;
  std::map<std::string, Entry> present_;
  std::set<sys::FileId> wanted_;
  // Each inode that was found, with one of its paths.
  std::map<sys::FileId, std::string> surviving_;
  std::set<sys::FileId> unchangeable_;
  std::set<sys::FileId> replaced_;
  std::map<sys::FileId, Home> homes_;
  std::set<std::string> changed_;
  sys::Fd scratch_;
  std::uint64_t last_number_ = 0;
  std::string folder_path_;
  sys::Fd folder_;
  Failures failures_;
};

}  // namespace

Failures restore_tree(int root, const RestorePlan& plan, const CopyStore& copies,
                      const std::string& scratch) {
  return Restorer(root, plan, copies, scratch).run();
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
