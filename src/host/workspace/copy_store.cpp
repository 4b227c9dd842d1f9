#include "host/workspace/copy_store.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "sys/beneath.h"
#include "sys/clock.h"
#include "sys/file_content.h"
#include "sys/tree.h"

namespace stepbox::host {
namespace {

// Waiting a tick for such a file costs less than comparing it once more.
constexpr std::uint64_t kWorthWaitingFor = std::uint64_t{4} << 20;
constexpr const char* kLinkSuffix = ".link";

std::uint64_t cost_of(const sys::FileStatus& status) {
  return std::max(status.space, sys::kLeastEntrySize);
}

}  // namespace

CopyStore::CopyStore(MakeFolder make_folder, std::uint64_t budget)
    : make_folder_(std::move(make_folder)), budget_(std::min(budget, UINT64_MAX / 4)) {}

CopyStore::~CopyStore() {
  if (!folder_.empty()) sys::remove_tree(folder_);
}

void CopyStore::set_name(const std::string& path, const sys::FileId* id) {
  if (const auto old = id_of_name_.extract(path)) {
    copies_[old.mapped()].names.erase(path);
    perhaps_unused_.push_back(old.mapped());
  }
  if (id == nullptr) return;
  id_of_name_.emplace(path, *id);
  copies_[*id].names.insert(path);
}

void CopyStore::set_open(std::set<sys::FileId> ids) {
  for (const sys::FileId& id : open_) {
    const auto copy = copies_.find(id);
    if (ids.contains(id) || copy == copies_.end()) continue;
    drop_link(copy->second);
    // The last write through a mapping, or through a name that has gone, raises no event.
    if (copy->second.number != 0) unsettled_.insert(id);
    perhaps_unused_.push_back(id);
  }
  open_ = std::move(ids);
}

void CopyStore::discard_unused() {
  for (const sys::FileId& id : std::exchange(perhaps_unused_, {})) {
    const auto copy = copies_.find(id);
    if (copy == copies_.end() || !copy->second.names.empty() || open_.contains(id)) continue;
    drop_content(copy->second);
    copies_.erase(copy);
    unsettled_.erase(id);
  }
}

bool CopyStore::is_current(const Copy& copy, const sys::FileStatus& status) const {
  return copy.number != 0 && status.is_unchanged_since(copy.status) &&
         !unsettled_.contains(status.id);
}

void CopyStore::renew(int handle, Use use) {
  const auto status = sys::status_of(handle);
  if (!status || !status->is_file()) return;
  const auto [at, is_new] = copies_.try_emplace(status->id);
  if (is_new) perhaps_unused_.push_back(status->id);
  Copy& copy = at->second;
  // A new link changes the file's time, so the copy has to be checked again.
  const bool is_newly_linked = use.keeps_link && copy.number != 0 && add_link(copy, handle);
  if (!use.must_compare && !is_newly_linked && is_current(copy, *status)) return;
  const std::uint64_t others = used_ - (copy.number != 0 ? cost_of(copy.status) : 0);
  const std::uint64_t room = open_.contains(status->id) ? 2 * budget_ : budget_;
  const bool has_grown = copy.number == 0 || cost_of(*status) > cost_of(copy.status);
  copy.is_too_large = cost_of(*status) > budget_ || (has_grown && others + cost_of(*status) > room);
  if (copy.is_too_large || !write(copy, handle, *status, use.keeps_link)) {
    drop_content(copy);
    unsettled_.erase(status->id);
  }
}

bool CopyStore::write(Copy& copy, int handle, sys::FileStatus status, bool keeps_link) {
  if (cancelled_) return false;
  if (copy.number == 0) {
    try {
      if (folder_.empty()) folder_ = make_folder_();
    } catch (const std::exception&) {
      return false;
    }
    copy.number = ++last_number_;
    copy.status = status;
    used_ += cost_of(status);
    if (keeps_link) add_link(copy, handle);
  }
  const sys::Fd original = sys::open_regular_as_owner(handle, O_RDONLY);
  const sys::Fd file(::open(content_path(copy).c_str(),
                            O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
  if (!original || !file) return false;

  status = sys::status_of(handle).value_or(status);
  if (status.space >= kWorthWaitingFor) sys::await_next_tick(status.changed);
  if (sys::is_same_tick(status.changed)) {
    unsettled_.insert(status.id);
  } else {
    unsettled_.erase(status.id);
  }
  used_ += cost_of(status) - cost_of(copy.status);
  copy.status = status;
  return sys::copy_content(original.get(), file.get(), &cancelled_);
}

void CopyStore::drop_content(Copy& copy) {
  if (copy.number == 0) return;
  drop_link(copy);
  ::unlink(content_path(copy).c_str());
  used_ -= cost_of(copy.status);
  copy.number = 0;
}

// This fails on another file system, and for a file that has no name.
bool CopyStore::add_link(Copy& copy, int handle) {
  if (copy.has_link) return false;
  copy.has_link = ::linkat(AT_FDCWD, sys::path_of_descriptor(handle).c_str(), AT_FDCWD,
                           (content_path(copy) + kLinkSuffix).c_str(), AT_SYMLINK_FOLLOW) == 0;
  return copy.has_link;
}

void CopyStore::drop_link(Copy& copy) {
  if (std::exchange(copy.has_link, false)) ::unlink((content_path(copy) + kLinkSuffix).c_str());
}

std::string CopyStore::content_path(const Copy& copy) const {
  return folder_ + "/" + std::to_string(copy.number);
}

std::vector<std::string> CopyStore::unsettled_names() const {
  std::vector<std::string> names;
  for (const sys::FileId& id : unsettled_)
    std::ranges::copy(names_of(id), std::back_inserter(names));
  return names;
}

void CopyStore::unsettle_all() {
  for (const auto& [id, copy] : copies_) {
    if (copy.number != 0) unsettled_.insert(id);
  }
}

const CopyStore::Copy& CopyStore::copy_of(const sys::FileId& id) const {
  static const Copy none;
  const auto copy = copies_.find(id);
  return copy == copies_.end() ? none : copy->second;
}

std::string CopyStore::link_to(const sys::FileId& id) const {
  return copy_of(id).has_link ? content_path(copy_of(id)) + kLinkSuffix : "";
}

bool CopyStore::put_back(const sys::FileId& id, int handle, bool must_compare) const {
  const Copy& copy = copies_.at(id);
  const auto status = sys::status_of(handle);
  if (!status) return false;
  if (!must_compare && is_current(copy, *status)) return true;
  const sys::Fd saved(
      ::open(content_path(copy).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  const sys::Fd file = sys::open_regular_as_owner(handle, O_RDWR);
  if (!saved || !file || !sys::copy_content(saved.get(), file.get())) return false;
  const auto now = sys::status_of(handle);
  if (now && now->mode != copy.status.mode) {
    ::fchmod(file.get(), copy.status.permissions_without_set_id());
  }
  if (now && now->modified != copy.status.modified) {
    const std::array times{timespec{0, UTIME_OMIT},
                           sys::to_timespec(sys::Duration(copy.status.modified))};
    ::futimens(file.get(), times.data());
  }
  return true;
}

}  // namespace stepbox::host
