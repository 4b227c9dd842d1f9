#include "host/workspace/file_index.h"

#include <sys/inotify.h>

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "sys/beneath.h"
#include "sys/lookup_faults.h"
#include "sys/tree.h"

namespace stepbox::host {
namespace {

constexpr std::size_t kSmallWorkspace = 200;
constexpr std::size_t kMostScratchNames = 16'384;
constexpr std::ptrdiff_t kMaxIndexedDepth = 64;
constexpr std::uint32_t kNameEvents = IN_CREATE | IN_DELETE | IN_MOVE;

// The paths inside a folder sort from its own plus "/" up to this.
std::string past_contents(const std::string& folder) { return folder + static_cast<char>('/' + 1); }

bool is_same_entry(const Entry& a, const Entry& b) {
  return a.status.mode == b.status.mode && a.target == b.target &&
         (a.status.is_folder() ? a.status.id == b.status.id : a.status.has_content_of(b.status));
}

}  // namespace

std::optional<Entry> read_entry(int folder, const char* name) {
  const auto status = sys::status_at(folder, name);
  if (!status) return {};
  Entry entry{*status, S_ISLNK(status->mode) ? sys::read_link(folder, name) : ""};
  if (S_ISLNK(status->mode) && entry.target.empty()) return {};
  return entry;
}

FileIndex::FileIndex(const RootFolder& root, std::string ignored, Listener listener,
                     Capacity capacity)
    : root_(root),
      ignored_(std::move(ignored)),
      listener_(std::move(listener)),
      capacity_(capacity) {}

const Entry* FileIndex::find(const std::string& path) const {
  const auto at = entries_.find(path);
  return at == entries_.end() ? nullptr : &at->second;
}

void FileIndex::await_distinct_times() const {
  if (lacks_watches_) sys::await_next_tick(newest_change_);
}

bool FileIndex::is_still_empty() {
  const auto status = sys::status_at(AT_FDCWD, root_.path().c_str());
  if (status && empty_root_ && status->is_unchanged_since(*empty_root_)) return true;
  const bool is_settled = status && !sys::is_same_tick(status->changed);
  const sys::Fd folder = sys::open_for_listing(AT_FDCWD, root_.path().c_str());
  bool is_empty = true;
  const bool was_read = sys::for_each_name(folder.get(), [&](const char*) { is_empty = false; });
  empty_root_ = was_read && is_empty && is_settled ? status : std::nullopt;
  return is_empty;
}

void FileIndex::suspect_linked() {
  if (name_counts_.empty()) return;
  for (const auto& [path, entry] : entries_) {
    if (entry.status.is_file() && entry.status.links > 1) suspects_.try_emplace(path, 0);
  }
}

void FileIndex::note_scratch_name(const std::string& path) {
  if (scratch_names_.size() < kMostScratchNames) scratch_names_.insert(path);
}

void FileIndex::refresh(Effort effort) {
  is_stale_ = !sys::retry_on_faults([&](const sys::LookupFaults& faults) {
    try_refresh(effort);
    needs_scan_ |= faults.any();
  });
  scratch_names_.clear();
}

void FileIndex::try_refresh(Effort effort) {
  const bool is_watching = !watch_of_folder_.empty();
  if (!is_watching && entries_.empty() && is_still_empty()) return;

  const sys::FolderWatch::Events heard = is_watching ? watch_.take() : sys::FolderWatch::Events{};
  needs_scan_ |= heard.overflowed || !is_watching;
  std::map<std::string, Flags> events;
  for (const auto& [place, flags] : heard.names) {
    const auto folder = folder_of_watch_.find(place.first);
    if (folder == folder_of_watch_.end()) continue;
    if (!place.second.empty()) events[sys::join(folder->second, place.second)] |= flags;
    const bool is_root_itself = place.second.empty() && folder->second.empty();
    needs_scan_ |= is_root_itself && (flags & (IN_IGNORED | IN_MOVE_SELF)) != 0;
  }
  for (const auto& [path, flags] : suspects_) events[path] |= flags;
  for (const std::string& path : scratch_names_) {
    if (const auto event = events.find(path); event != events.end()) event->second = 0;
  }
  const auto wants_scan = [&] {
    return needs_scan_ || (is_over_capacity_ && entries_.size() < size_when_full_ / 2) ||
           (may_have_missed_ && (effort == Effort::kThorough || entries_.size() < kSmallWorkspace));
  };
  if (events.empty() && !wants_scan()) return;

  suspects_.clear();
  const sys::Fd root = root_.open();
  if (!root) {
    if (errno == ENOENT) erase_contents("");
    needs_scan_ = true;
    return;
  }
  apply_events(root.get(), events);
  if (wants_scan()) scan_all(root.get());
  scan_pending(root.get());
}

void FileIndex::apply_events(int root, const std::map<std::string, Flags>& events) {
  std::optional<std::string_view> open_path;
  sys::Fd folder;
  std::vector<std::tuple<const std::string&, Entry, Flags>> present;
  for (const auto& [path, flags] : events) {
    if (open_path != sys::parent_of(path)) {
      folder = sys::find_folder(root, open_path.emplace(sys::parent_of(path)));
      if (!folder && errno != ENOENT && errno != ENOTDIR) open_path.reset();
    }
    auto now = folder ? read_entry(folder.get(), sys::name_of(path)) : std::nullopt;
    if (!now && (folder ? errno != ENOENT : !open_path)) {
      // It is not known to be gone.
      needs_scan_ = true;
      continue;
    }
    const Entry* before = find(path);
    const bool is_plain_file = now && !now->status.is_folder() && now->status.links == 1;
    may_have_missed_ |= (flags & IN_CREATE) != 0
                            ? !is_plain_file || (flags & kNameEvents) != IN_CREATE
                            : (flags & IN_ISDIR) != 0 && (flags & kNameEvents) != 0;
    may_have_missed_ |= before != nullptr && has_other_names(*before);
    // Removals come first, so that what was renamed needs its room only once.
    if (now) {
      present.emplace_back(path, std::move(*now), flags);
    } else {
      update(path, std::nullopt, flags);
    }
  }
  for (auto& [path, now, flags] : present) {
    const std::string parent(sys::parent_of(path));
    const Entry* holder = find(parent);
    if (!parent.empty() && (holder == nullptr || !holder->status.is_folder())) continue;
    if (now.status.is_folder() &&
        ((flags & kNameEvents) != 0 || find(path) == nullptr || find(path)->is_partial)) {
      pending_folders_.push_back(path);
    }
    if (find(path) != nullptr || has_room_for(path)) {
      update(path, std::move(now), flags);
    } else {
      set_partial(parent, true);
    }
  }
}

void FileIndex::scan_all(int root) {
  needs_scan_ = may_have_missed_ = is_over_capacity_ = false;
  if (const auto status = sys::status_of(root)) device_ = status->id.device;
  pending_folders_.assign(1, "");
}

void FileIndex::scan_pending(int root) {
  while (!pending_folders_.empty()) {
    const std::string folder = std::move(pending_folders_.front());
    pending_folders_.pop_front();
    const Entry* entry = find(folder);
    if (folder.empty() || (entry != nullptr && entry->status.is_folder())) {
      set_partial(folder, !scan(root, folder));
    }
  }
}

// Returns whether the index now has all that the folder holds.
bool FileIndex::scan(int root, const std::string& folder) {
  if (std::ranges::count(folder, '/') >= kMaxIndexedDepth) return false;
  const sys::Fd parent = sys::find_folder(root, sys::parent_of(folder));
  const sys::Fd fd =
      parent ? sys::open_for_listing(parent.get(), folder.empty() ? "." : sys::name_of(folder))
             : sys::Fd();
  const auto status = sys::status_of(fd);
  needs_scan_ |= !status && folder.empty();
  if (!status || status->id.device != device_ || !watch(fd.get(), folder)) return false;

  std::unordered_set<std::string> names;
  std::size_t unknown = 0;
  const bool was_read = sys::for_each_name(fd.get(), [&](const char* name) {
    // One more than can fit, so that the folder is seen to be too full.
    if (find(sys::join(folder, name)) != nullptr || unknown++ <= capacity_.entries) {
      names.insert(name);
    }
  });
  if (!was_read) return false;

  const std::string prefix = sys::join(folder, "");
  std::vector<std::string> gone;
  for (auto at = entries_.lower_bound(prefix);
       at != entries_.end() && at->first.starts_with(prefix);) {
    if (const std::size_t slash = at->first.find('/', prefix.size()); slash != std::string::npos) {
      at = entries_.lower_bound(past_contents(at->first.substr(0, slash)));
      continue;
    }
    if (!names.contains(at->first.substr(prefix.size()))) gone.push_back(at->first);
    ++at;
  }
  for (const std::string& path : gone) update(path, std::nullopt, 0);

  bool is_whole = true;
  for (const std::string& name : names) {
    const std::string path = prefix + name;
    const bool fits = find(path) != nullptr || has_room_for(path);
    auto now = fits ? read_entry(fd.get(), name.c_str()) : std::nullopt;
    if (!fits || (!now && errno != ENOENT)) {
      is_whole = false;
      continue;
    }
    if (now && now->status.is_folder()) pending_folders_.push_back(path);
    update(path, std::move(now), 0);
  }
  return is_whole;
}

// Returns whether changes in the folder will be noticed.
bool FileIndex::watch(int fd, const std::string& folder) {
  if (lacks_watches_) return true;
  const bool has_room =
      watch_of_folder_.contains(folder) || watch_of_folder_.size() < capacity_.watched_folders;
  if (const int number = has_room ? watch_.add(fd) : -1; number >= 0) {
    if (const auto old = watch_of_folder_.find(folder);
        old != watch_of_folder_.end() && old->second != number) {
      unwatch(folder);
    }
    folder_of_watch_[number] = folder;
    watch_of_folder_[folder] = number;
    return true;
  }
  if (has_room && errno == EACCES) return false;
  if (entries_.size() >= capacity_.entries_without_watches) {
    note_full();
    return false;
  }
  lacks_watches_ = true;
  watch_.clear();
  folder_of_watch_.clear();
  watch_of_folder_.clear();
  return true;
}

void FileIndex::unwatch(const std::string& folder) {
  const auto watched = watch_of_folder_.extract(folder);
  if (!watched) return;
  // A folder that was renamed has taken its watch along.
  const auto owner = folder_of_watch_.find(watched.mapped());
  if (owner == folder_of_watch_.end() || owner->second != folder) return;
  folder_of_watch_.erase(owner);
  watch_.remove(watched.mapped());
}

void FileIndex::update(const std::string& path, std::optional<Entry> now, Flags flags) {
  if (!ignored_.empty() && path.starts_with(ignored_)) return;
  auto at = entries_.find(path);
  const bool was_folder = at != entries_.end() && at->second.status.is_folder();
  if (was_folder && !(now && now->status.is_folder())) {
    erase_contents(path);
    unwatch(path);
    partial_folders_.erase(path);
  }
  if (!now) {
    if (at != entries_.end()) erase(at);
    return;
  }
  newest_change_ = std::max(newest_change_, now->status.changed);
  const std::uint64_t space = std::max(now->status.space, sys::kLeastEntrySize);
  growth_ += space - std::min(space, at == entries_.end() ? 0 : at->second.status.space);
  count_links(*now, 1);
  path_bytes_ += now->target.size();
  if (at == entries_.end()) {
    path_bytes_ += path.size();
    entries_.emplace(path, std::move(*now));
    return listener_(path, nullptr, Sign::kChanged);
  }
  now->is_partial = now->status.is_folder() && at->second.is_partial;
  const Entry before = std::exchange(at->second, std::move(*now));
  count_links(before, -1);
  path_bytes_ -= before.target.size();
  const sys::FileStatus& status = at->second.status;
  if (status.is_file() && (flags & IN_MODIFY) != 0) {
    listener_(path, &before, Sign::kWritten);
  } else if (!is_same_entry(before, at->second)) {
    listener_(path, &before, Sign::kChanged);
  } else if (status.is_file() && (flags != 0 || status.changed != before.status.changed)) {
    listener_(path, &before, Sign::kTouched);
  }
  if (status.is_file() && (flags & kIsMapped) != 0) listener_(path, &before, Sign::kMapped);
}

void FileIndex::erase_contents(const std::string& folder) {
  const std::string prefix = sys::join(folder, "");
  for (auto at = entries_.lower_bound(prefix);
       at != entries_.end() && at->first.starts_with(prefix);) {
    if (at->second.status.is_folder()) unwatch(at->first);
    erase(at++);
  }
}

void FileIndex::erase(std::map<std::string, Entry>::iterator at) {
  const auto gone = entries_.extract(at);
  partial_folders_.erase(gone.key());
  path_bytes_ -= gone.key().size() + gone.mapped().target.size();
  count_links(gone.mapped(), -1);
  listener_(gone.key(), &gone.mapped(), Sign::kChanged);
}

void FileIndex::count_links(const Entry& entry, int step) {
  if (entry.status.is_folder() || entry.status.links < 2) return;
  const std::uint64_t inode = entry.status.id.inode;
  const int count = name_counts_[inode] += step;
  if (count == 0) name_counts_.erase(inode);
}

bool FileIndex::has_other_names(const Entry& entry) const {
  const auto found = name_counts_.find(entry.status.id.inode);
  return found != name_counts_.end() && found->second > 1;
}

bool FileIndex::has_room_for(const std::string& path) {
  const std::size_t most = lacks_watches_ ? capacity_.entries_without_watches : capacity_.entries;
  const bool has_room = entries_.size() < most && path_bytes_ + path.size() <= capacity_.path_bytes;
  if (!has_room) note_full();
  return has_room;
}

void FileIndex::note_full() {
  is_over_capacity_ = true;
  size_when_full_ = entries_.size();
}

void FileIndex::set_partial(const std::string& folder, bool is_partial) {
  const auto at = entries_.find(folder);
  if (at == entries_.end() || at->second.is_partial == is_partial) return;
  const Entry before = at->second;
  at->second.is_partial = is_partial;
  if (is_partial) {
    partial_folders_.insert(folder);
  } else {
    partial_folders_.erase(folder);
  }
  listener_(folder, &before, Sign::kTouched);
}

}  // namespace stepbox::host
