#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "host/process/monitor.h"
#include "host/session/deferred_warnings.h"
#include "host/session/pool.h"
#include "host/session/request.h"
#include "host/workspace/session_files.h"
#include "host/workspace/workspace.h"

namespace stepbox::host {

// For the copies of a session's files: its rollback's, and as much again for its checkpoints'.
std::uint64_t copy_budget(const Limits& limits);

// A killed worker takes that long to exit only if it is stuck in a file system.
inline constexpr std::chrono::seconds kWriterExitWait{10};

// Keeps a session's files in step with its worker's requests, checkpoints and rollbacks. It belongs
// to the thread that holds the session.
class FileTracker {
 public:
  // The references are to the session's members.
  FileTracker(Pool& pool, const SessionSettings& settings, const Workspace& workspace,
              Monitor& monitor, DeferredWarnings& deferred);

  void note_worker(pid_t worker) { files_->note_worker(worker); }
  void begin_request();
  void before_checkpoint();
  // After a request: whether files are such that the standby from before it no longer fits them.
  bool may_have_changed();
  // As SessionFiles::suspect_files_of, for the standby.
  bool suspect_held_files() { return files_->suspect_files_of(monitor_.holder()); }
  std::uint64_t growth() { return files_->growth(); }

  // The worker is lost, and the last request with it, though that request had ended.
  void reopen_request() { is_in_request_ = true; }
  // After the loss of the worker, if that was in a request: puts back what the rollback covers.
  void restore(bool standby_resumes);
  // For a standby that is a copy of a checkpoint's.
  void set_repairs(RepairList repairs);
  // Why the standby must not go on, if so.
  const std::optional<std::string>& restore_fault() const { return restore_fault_; }
  // `control` is the host's end of the standby's new link.
  void send_repairs(int control) const { repairs_.send(control); }
  // Which files are back, for the model. Empty if none is.
  const std::string& restored_text() const { return restored_text_; }

  // Ends the request. For a step, it gives the report its files.
  void end_request(Outcome* step);

  // Any thread. The host has written a file.
  void note_host_write();

  void close() { files_->close(); }

 private:
  void note_changes();
  void catch_up_in_background();

  Supervisor& supervisor_;
  Monitor& monitor_;
  DeferredWarnings& deferred_;
  const std::uint64_t budget_;
  // Shared with the background.
  const std::shared_ptr<SessionFiles> files_;
  const std::shared_ptr<std::atomic<bool>> is_catch_up_due_ = std::make_shared<std::atomic<bool>>();
  bool is_in_request_ = false;
  bool has_hook_ = false;
  ChangedFiles changed_;
  std::string restored_text_;
  RepairList repairs_;
  std::optional<std::string> restore_fault_;
};

}  // namespace stepbox::host
