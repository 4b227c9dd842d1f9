#include "host/workspace/copy_store.h"

#include <unistd.h>

#include <algorithm>

#include "sys/beneath.h"
#include "sys/file_content.h"
#include "sys/tree.h"

namespace stepbox::host {
namespace {

// Waiting a tick for such a file costs less than comparing it once more.
constexpr std::uint64_t kWorthWaitingFor = std::uint64_t{4} << 20;

}  // namespace

CopyStore::CopyStore(MakeFolder make_folder, std::uint64_t budget)
    : make_folder_(std::move(make_folder)), budget_(std::min(budget, UINT64_MAX / 4)) {}

CopyStore::~CopyStore() {
  copies_.clear();
  if (!folder_.empty()) sys::remove_tree(folder_);
}

const CopyStore::Copy& CopyStore::copy_of(const sys::FileId& id) const {
  static const Copy none;
  const auto copy = copies_.find(id);
  return copy == copies_.end() ? none : copy->second;
}

CopyStore::Copy& CopyStore::add(const sys::FileId& id) {
  const auto [at, is_new] = copies_.try_emplace(id, Copy{.first_era = era_});
  if (is_new) perhaps_unused_.push_back(id);
  return at->second;
}

SavedFile& CopyStore::to_change(const sys::FileId& id) {
  Copy& copy = add(id);
  if (superseded_ != nullptr && copy.first_era < era_) superseded_->try_emplace(id, copy.saved);
  return copy.saved;
}

void CopyStore::set_settled(const sys::FileId& id, bool is_settled) {
  copies_.at(id).saved.is_settled = is_settled;
  if (is_settled) {
    unsettled_.erase(id);
  } else {
    unsettled_.insert(id);
  }
}

void CopyStore::set_name(const std::string& path, const sys::FileId* id) {
  if (const auto old = id_of_name_.extract(path)) {
    copies_[old.mapped()].names.erase(path);
    perhaps_unused_.push_back(old.mapped());
  }
  if (id == nullptr) return;
  id_of_name_.emplace(path, *id);
  add(*id).names.insert(path);
}

void CopyStore::set_open(std::set<sys::FileId> ids) {
  for (const sys::FileId& id : open_) {
    if (ids.contains(id) || !copies_.contains(id)) continue;
    to_change(id).link.reset();
    // The last write through a mapping, or through a name that has gone, raises no event.
    if (saved(id).has_content()) set_settled(id, false);
    perhaps_unused_.push_back(id);
  }
  open_ = std::move(ids);
}

void CopyStore::discard_unused() {
  for (const sys::FileId& id : std::exchange(perhaps_unused_, {})) {
    if (!copies_.contains(id) || !names_of(id).empty() || open_.contains(id)) continue;
    to_change(id);
    copies_.erase(id);
    unsettled_.erase(id);
    too_large_.erase(id);
  }
}

void CopyStore::renew(int handle, Use use) {
  const auto status = sys::status_of(handle);
  if (!status || !status->is_file()) return;
  const sys::FileId id = status->id;
  const bool lacks_link = use.keeps_link && !saved(id).link;
  if (!use.must_compare && !lacks_link && saved(id).is_current(*status)) return;
  SavedFile& copy = to_change(id);
  // First, since a new link changes the file's time.
  if (lacks_link) add_link(copy, handle);
  if (lacks_link && copy.link) copy.link->note_link(id);
  if (!use.must_compare && !copy.link && copy.is_current(*status)) return;
  const std::uint64_t room = open_.contains(id) ? 2 * budget_ : budget_;
  const bool is_written =
      write(copy, handle, room) || (!copy.is_too_large && write(copy, handle, room));
  if (!is_written) copy.content.reset();
  if (copy.is_too_large) too_large_.insert(id);
  set_settled(id, is_written ? copy.is_settled : copy.is_too_large);
}

bool CopyStore::write(SavedFile& saved, int handle, std::uint64_t room) {
  saved.is_too_large = false;
  const sys::Fd original = sys::open_regular_as_owner(handle, O_RDONLY);
  const auto status = sys::status_of(original);
  if (!status || cancelled_) return false;
  const std::uint64_t cost = std::max(status->space, sys::kLeastEntrySize);
  if (cost >= kWorthWaitingFor && cost <= budget_) sys::await_next_tick(status->changed);
  saved.status = *status;
  saved.is_settled = !sys::is_same_tick(status->changed);

  if (saved.content.use_count() > 1) {
    if (sys::has_same_content(saved.content->open(O_RDONLY).get(), original.get())) return true;
    saved.content.reset();
  }
  const std::uint64_t held = saved.content ? saved.content->cost() : 0;
  saved.is_too_large = cost > budget_ || (cost > held && used_ - held + cost > room);
  if (saved.is_too_large) return false;
  if (!saved.has_content()) saved.content = new_file();
  if (!saved.content) return false;
  saved.content->set_cost(cost);
  return sys::copy_content(original.get(), saved.content->open(O_RDWR | O_CREAT).get(),
                           &cancelled_);
}

void CopyStore::adopt(const SavedFile& saved, const sys::FileStatus& now) {
  SavedFile& copy = to_change(now.id);
  copy = {saved.content, std::move(copy.link), now};
  set_settled(now.id, !sys::is_same_tick(now.changed));
}

// This fails on another file system, and for a file that has no name.
void CopyStore::add_link(SavedFile& saved, int handle) {
  const auto link = [&](int file) {
    return ::linkat(AT_FDCWD, sys::path_of_descriptor(file).c_str(), AT_FDCWD,
                    saved.link->path().c_str(), AT_SYMLINK_FOLLOW) == 0;
  };
  saved.link = new_file();
  if (!saved.link || link(handle)) return;
  // A worker with mounts of its own has the file on another mount than we do.
  if (errno == EXDEV) {
    const std::string path = sys::read_link(AT_FDCWD, sys::path_of_descriptor(handle).c_str());
    const sys::Fd ours = sys::look_up(AT_FDCWD, path.c_str(), O_PATH | O_NOFOLLOW);
    const auto found = sys::status_of(ours);
    const auto wanted = sys::status_of(handle);
    if (found && wanted && found->id == wanted->id && link(ours.get())) return;
  }
  saved.link.reset();
}

std::shared_ptr<StoredFile> CopyStore::new_file() {
  try {
    if (folder_.empty()) folder_ = make_folder_();
  } catch (const std::exception&) {
    return nullptr;
  }
  return std::make_shared<StoredFile>(folder_ + "/" + std::to_string(++last_number_), used_);
}

std::vector<std::string> CopyStore::unsettled_names() const {
  std::vector<std::string> names;
  for (const sys::FileId& id : unsettled_)
    std::ranges::copy(names_of(id), std::back_inserter(names));
  return names;
}

void CopyStore::unsettle_all() {
  for (const auto& [id, copy] : copies_) {
    if (copy.saved.has_content()) set_settled(id, false);
  }
}

void CopyStore::unsettle_too_large() {
  for (const sys::FileId& id : std::exchange(too_large_, {})) {
    to_change(id);
    set_settled(id, false);
  }
}

}  // namespace stepbox::host
