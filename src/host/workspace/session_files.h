#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "host/workspace/file_rollback.h"
#include "stepbox/files.h"

namespace stepbox::host {

inline constexpr std::size_t kMaxListedChanges = 1000;

struct ChangedFiles {
  // Sorted by path.
  std::vector<FileChange> listed;
  // With those that did not fit.
  std::size_t count = 0;
  // The workspace has become too full to follow, so `count` may be short.
  bool has_overflowed = false;
  // Something was touched, listed or not.
  bool is_any = false;
};

// A session's view of its workspace: what each request changed, and the files of its saved state.
//
// Call begin() before a request and end() after it, with restore() in between if it was killed.
// Whoever holds the session does that; save_in_pause() and catch_up() are for other threads.
class SessionFiles {
 public:
  struct Settings {
    // Empty if the session has no rollback.
    std::optional<RollbackScope> scope;
    // For the copies, in bytes.
    std::uint64_t budget = 0;
    CopyStore::MakeFolder make_folder;
  };

  SessionFiles(std::shared_ptr<TrackedFolder> folder, Settings settings);
  ~SessionFiles() { close(); }

  // Reads, and perhaps copies, what the host has put in the workspace, so that begin() need not.
  // It does nothing while a request might still be undone. It clears `is_due` as it starts.
  void catch_up(std::atomic<bool>& is_due);

  void note_worker(pid_t worker);
  void begin(Holder standby, const std::vector<pid_t>& children = {});
  ChangedFiles end();
  // FileIndex::growth, as of now.
  std::uint64_t growth();

  // Whether a checkpoint that is about to be taken should be followed by save_in_pause. If that is
  // left out, or comes too late, begin() does its work.
  bool wants_save();
  void save_in_pause(Holder standby);
  // Between requests: makes the index look at what the worker may have written through mappings.
  // False if that is not known, as without rollback.
  bool suspect_files_of(Holder standby);

  bool covers_all() const { return covers_all_; }
  // False if restore() would do nothing, so that the worker's exit need not be waited for.
  bool covers_any() { return covers_all_ || holds_files(); }
  bool holds_files();
  Restoration restore(RestoreTerms terms);

  // Waits for the background, and removes the copies. Nothing else may follow but those two.
  void close();

 private:
  ChangedFiles list_changes() const;

  const bool covers_all_;
  std::mutex mutex_;
  std::shared_ptr<TrackedFolder> folder_;
  ChangeLog log_;
  std::optional<FileRollback> rollback_;
  bool may_be_undone_ = false;
  std::int64_t began_at_ = 0;
  bool was_over_capacity_ = false;
  bool has_told_of_overflow_ = false;
};

}  // namespace stepbox::host
