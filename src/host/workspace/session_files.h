#pragma once

#include <sys/types.h>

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
    // The code may write outside the workspace.
    bool writes_outside = false;
    CopyStore::MakeFolder make_folder;
  };

  // Zero where there is none.
  struct Processes {
    pid_t worker = 0;
    pid_t standby = 0;
  };

  SessionFiles(std::shared_ptr<TrackedFolder> folder, Settings settings);
  ~SessionFiles() { close(); }

  // Reads, and perhaps copies, what the host has put in the workspace, so that begin() need not.
  // It does nothing while a request might still be undone. It clears `is_due` as it starts.
  void catch_up(std::atomic<bool>& is_due);

  // `is_fresh`: the worker has run no code.
  void begin(Processes processes, bool is_fresh);
  ChangedFiles end();
  // FileIndex::growth, as of now.
  std::uint64_t growth();

  // Whether a checkpoint of `worker` that is about to be taken should be followed by save_in_pause.
  // If that is left out, or comes too late, begin() does its work.
  bool wants_save(pid_t worker);
  void save_in_pause(Processes processes);

  bool covers_all() const { return covers_all_; }
  // False if restore() would do nothing, so that the worker's exit need not be waited for.
  bool covers_any();
  // As FileRollback::restore.
  Restoration restore(pid_t standby, bool has_worker_exited);

  // Waits for the background, and removes the copies. Nothing else may follow but those two.
  void close();

 private:
  void list_held_files(Processes processes);
  ChangedFiles list_changes() const;

  const bool covers_all_;
  const bool writes_outside_;
  std::mutex mutex_;
  std::shared_ptr<TrackedFolder> folder_;
  ChangeLog log_;
  std::optional<FileRollback> rollback_;
  OpenFileCheck check_;
  // The standby whose files `rollback_` knows.
  pid_t listed_standby_ = 0;
  bool may_be_undone_ = false;
  std::int64_t began_at_ = 0;
  bool was_over_capacity_ = false;
  bool has_told_of_overflow_ = false;
};

}  // namespace stepbox::host
