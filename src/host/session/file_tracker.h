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

// Keeps a session's files in step with its worker's requests, checkpoints and rollbacks. It belongs
// to the thread that holds the session.
class FileTracker {
 public:
  // The references are to the session's members.
  FileTracker(Pool& pool, const SessionSettings& settings, const Workspace& workspace,
              Monitor& monitor, DeferredWarnings& deferred);

  // `is_fresh`: the worker has run no code, and may get a checkpoint after this request.
  void begin_request(bool is_fresh);
  void before_checkpoint();
  std::uint64_t growth() { return files_->growth(); }

  // The worker is lost, and the last request with it, though that request had ended.
  void reopen_request() { is_in_request_ = true; }
  // After the loss of the worker, if that was in a request: puts back what the rollback covers.
  void restore(bool standby_resumes);
  // Throws if the standby must not go on. `control` is the host's end of its new link.
  void send_repairs(int control);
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
