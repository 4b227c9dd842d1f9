#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "host/session/worker_slot.h"
#include "host/workspace/file_rollback.h"

namespace stepbox::host {

// From 1 in each session, and never used again.
using CheckpointId = std::uint64_t;

// The checkpoints that a front holds of one session. Each is a standby, the files of the moment at
// which that was forked, and what the host knew of the session then.
class Checkpoints {
 public:
  // The references are to the session's members.
  Checkpoints(Pool& pool, const Limits& limits, SessionState& state, DeferredWarnings& deferred,
              WorkerSlot& worker);

  // These two are for the thread that holds the session. They throw invalid_argument for one too
  // many, and for one that is not held.
  std::variant<CheckpointId, Error> take(const Workspace& workspace);
  std::variant<std::vector<std::string>, Error> restore(CheckpointId id);

  // Any thread.
  void discard(CheckpointId id);
  // Any thread. Ends the processes, so that nothing waits for one.
  void kill();
  // Once no thread holds the session. Removes the copies of files.
  void close();

 private:
  struct Kept {
    std::shared_ptr<KeptStandby> standby;
    SessionState state;
    // Those that the worker had, which a standby does not.
    std::vector<std::string> children;
    bool holds_files = false;
  };

  std::vector<Warning> go_back(CheckpointId id, const Kept& kept);

  Pool& pool_;
  const Limits& limits_;
  SessionState& state_;
  DeferredWarnings& deferred_;
  WorkerSlot& worker_;

  // Held for a whole call, but kill().
  std::mutex files_mutex_;
  std::optional<WorkspaceRollback> files_;
  CheckpointId last_id_ = 0;
  // Of the last restore.
  std::vector<Warning> warnings_;

  // Both locks are held to change it.
  std::mutex mutex_;
  std::map<CheckpointId, Kept> kept_;
  std::weak_ptr<KeptStandby> last_used_;
  bool is_killed_ = false;
};

}  // namespace stepbox::host
