#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "host/workspace/root_folder.h"
#include "sys/folder_watch.h"

namespace stepbox::host {

// A file, folder, link or FIFO.
struct Entry {
  sys::FileStatus status;
  // Of a symbolic link.
  std::string target;
  // A folder whose contents are not all known: a mount, or one that is too deep, closed or full.
  bool is_partial = false;
};

std::optional<Entry> read_entry(int folder, const char* name);

// What a workspace holds, kept up to date at a cost that follows what changed. The kernel says
// which names to look at. Where it cannot, each refresh looks at all of them.
class FileIndex {
 public:
  // Beyond these the index stays incomplete, so that the code cannot fill the host's memory.
  struct Capacity {
    std::size_t entries = 200'000;
    std::size_t path_bytes = std::size_t{32} << 20;
    std::size_t watched_folders = 16'384;
    std::size_t entries_without_watches = 20'000;
  };

  enum class Sign {
    kTouched,  // It was open for writing, or its links changed. It may be as it was.
    kMapped,   // The same, and a write to it may have left its times as they were.
    kChanged,
    kWritten,
  };
  // Called once the index has the new state. `before` is null for a new name.
  using Listener = std::function<void(const std::string& path, const Entry* before, Sign sign)>;

  // Names whose path starts with `ignored`, unless that is empty, are left out.
  FileIndex(const RootFolder& root, std::string ignored, Listener listener, Capacity capacity);

  // No event tells of a write through a hard link that has since gone. kThorough looks at every
  // name if that may have happened; kQuick does so only in a small workspace.
  enum class Effort { kQuick, kThorough };
  void refresh(Effort effort);
  // `path` is mapped for writing, so the next refresh looks at it even without an event.
  void suspect(const std::string& path) { suspects_[path] = kIsMapped; }
  // The host has used this name for a moment, and not for a link to any file that is known.
  void note_scratch_name(const std::string& path);
  // The same for each file with several names, of which one may be outside.
  void suspect_linked();
  void suspect_all() { needs_scan_ = true; }
  // Without events, only its time shows that a file has changed. So let the clock move on.
  void await_distinct_times() const;

  // A folder comes before what it holds.
  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Entry* find(const std::string& path) const;
  // The last refresh met faults, so anything may be out of date.
  bool is_stale() const { return is_stale_; }
  bool is_over_capacity() const { return is_over_capacity_; }
  const std::set<std::string>& partial_folders() const { return partial_folders_; }
  // By how much entries have been seen to grow so far, whatever shrank or went meanwhile.
  std::uint64_t growth() const { return growth_; }
  bool lacks_watches() const { return lacks_watches_; }
  // A thorough refresh would have work to do.
  bool may_have_missed() const { return may_have_missed_; }

 private:
  using Flags = std::uint32_t;
  // Beside inotify's.
  static constexpr Flags kIsMapped = 1U << 20;

  void try_refresh(Effort effort);
  bool is_still_empty();
  void apply_events(int root, const std::map<std::string, Flags>& events);
  void scan_all(int root);
  void scan_pending(int root);
  bool scan(int root, const std::string& folder);
  bool watch(int fd, const std::string& folder);
  void update(const std::string& path, std::optional<Entry> now, Flags flags);
  void erase_contents(const std::string& folder);
  void erase(std::map<std::string, Entry>::iterator at);
  void unwatch(const std::string& folder);
  void count_links(const Entry& entry, int step);
  bool has_other_names(const Entry& entry) const;
  bool has_room_for(const std::string& path);
  void note_full();
  void set_partial(const std::string& folder, bool is_partial);

  const RootFolder& root_;
  const std::string ignored_;
  const Listener listener_;
  const Capacity capacity_;

  std::map<std::string, Entry> entries_;
  std::set<std::string> partial_folders_;
  std::size_t path_bytes_ = 0;
  std::uint64_t growth_ = 0;
  // For each inode with several links, how many are here.
  std::unordered_map<std::uint64_t, int> name_counts_;
  std::uint64_t device_ = 0;
  std::int64_t newest_change_ = 0;
  bool is_over_capacity_ = false;
  std::size_t size_when_full_ = 0;

  sys::FolderWatch watch_;
  std::unordered_map<int, std::string> folder_of_watch_;
  std::unordered_map<std::string, int> watch_of_folder_;
  bool lacks_watches_ = false;
  // Of the root, when it was last seen to be empty. Such a workspace needs no watch yet.
  std::optional<sys::FileStatus> empty_root_;

  std::map<std::string, Flags> suspects_;
  std::set<std::string> scratch_names_;
  std::deque<std::string> pending_folders_;
  bool needs_scan_ = true;
  bool is_stale_ = false;
  bool may_have_missed_ = false;
};

}  // namespace stepbox::host
