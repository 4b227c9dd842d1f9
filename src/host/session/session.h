#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "host/session/active_request.h"
#include "host/session/checkpoints.h"
#include "host/session/deferred_warnings.h"
#include "host/session/pool.h"
#include "host/session/request.h"
#include "host/session/state.h"
#include "host/session/worker_slot.h"
#include "host/session/workspace_restorer.h"
#include "host/workspace/script_file.h"
#include "host/workspace/workspace.h"
#include "sys/scope_exit.h"

namespace stepbox::host {

// Owns a worker and its workspace, and admits one request at a time.
//
// Call start(), then next() until it returns Finished, then take_outcome(); or abandon() at any
// point. One thread at a time may do that; the methods marked "any thread" may be called meanwhile.
class Session final : public Pool::Member {
 public:
  static std::shared_ptr<Session> open(std::shared_ptr<Pool> pool, SessionSettings settings);
  ~Session() override;

  void start(RequestId id, Request request);
  Event next();
  Outcome take_outcome();
  // Cancels the request that is under way, if any, and sees it to its end. The outcome is for the
  // front's own accounts: the next step's result tells the model what it has to know.
  std::optional<Outcome> abandon();

  // Either the new session or the reason why not.
  using Forked = std::variant<std::shared_ptr<Session>, Error>;
  // A fork that `is_disposable` takes no checkpoints, and is killed at once when it has to stop.
  // Closing it puts the workspace back, so a session has one of them at a time.
  Forked fork(bool is_disposable = false);
  // A fork to save the session from. It takes no checkpoints, and has none of the code's threads.
  Forked fork_to_read();
  // Before the first step, for a session that is loaded. That step's result has the `warnings`.
  void continue_from(std::uint32_t step, const std::map<std::uint32_t, std::string>& sources,
                     const std::vector<std::string>& warnings);
  void reset();

  // As Checkpoints. The next step's result has the warnings of a restore too.
  std::variant<CheckpointId, Error> checkpoint();
  std::variant<std::vector<std::string>, Error> restore(CheckpointId id);
  // Any thread. It does nothing for one that is not held.
  void discard(CheckpointId id);

  // Any thread. `from_session_thread` spares a wake-up.
  void reply(std::uint64_t ticket, ToolAnswer answer, bool from_session_thread);
  // Stops that request if it is under way, or as it begins. One that has ended is left alone.
  void cancel(RequestId id);
  // The result of that step, which ended in `state`, has reached nobody.
  void mark_unseen(std::uint32_t step, State state);
  std::optional<StepProgress> progress();
  void close() override;

  // Any thread, during a step too. They throw as host/workspace/file_calls.h says.
  void write_file(std::string_view path, std::string_view content);
  FileReader open_file(std::string_view path);
  std::vector<std::string> list_files();

  const std::string& workspace() const { return workspace_path_; }
  const Limits& limits() const { return settings_.limits; }
  const Pool& pool() const { return *pool_; }

 private:
  Session(std::shared_ptr<Pool> pool, SessionSettings settings,
          std::shared_ptr<Workspace> workspace, DiskMeter::Origin disk);
  static std::shared_ptr<Session> own(Session* session);

  void enter();
  void leave();
  // Enters, and leaves when the result goes.
  auto use() {
    enter();
    return sys::ScopeExit([this] { leave(); });
  }
  std::shared_ptr<Workspace> share_workspace();
  void place_script(const std::string& name, std::string_view source);
  // After WorkerSlot::prepare_fork.
  Forked fork_with(SessionSettings settings, bool is_disposable, bool is_only_read);

  const std::shared_ptr<Pool> pool_;
  const SessionSettings settings_;
  const std::string workspace_path_;
  SessionState state_;
  DeferredWarnings deferred_;
  WorkerSlot worker_;
  Checkpoints checkpoints_{*pool_, settings_.limits, state_, deferred_, worker_};
  std::optional<ActiveRequest> current_;
  // The last script's. A fork shares it.
  std::shared_ptr<const ScriptFile> script_file_;
  // Once this session has had a disposable fork.
  std::shared_ptr<ForkWorkspace> fork_workspace_;
  // In a disposable fork.
  std::optional<WorkspaceRestorer> restorer_;
  // The running step's number, for progress().
  std::atomic<std::uint32_t> step_ = 0;

  // Guards what close() gives up, which a request under way still needs.
  std::mutex mutex_;
  bool busy_ = false;
  bool closed_ = false;
  Launcher::Lease lease_;
  std::shared_ptr<Workspace> workspace_;

  // Not `mutex_`, which close() holds while it removes a workspace.
  std::mutex cancel_mutex_;
  RequestId started_ = 0;
  RequestId cancelled_ = 0;
};

}  // namespace stepbox::host
