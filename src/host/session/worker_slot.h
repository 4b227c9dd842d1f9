#pragma once

#include <memory>
#include <optional>
#include <string>

#include "host/process/monitor.h"
#include "host/process/output_drain.h"
#include "host/session/deferred_warnings.h"
#include "host/session/exchange.h"
#include "host/session/file_tracker.h"
#include "host/session/pending_calls.h"
#include "host/session/pool.h"
#include "host/session/request.h"
#include "host/session/state.h"

namespace stepbox::host {

// Keeps a session supplied with a worker: a new one, its standby after a kill, or its parent's
// standby as a fork. It belongs to the thread that holds the session.
class WorkerSlot {
 public:
  // The references are to the session's members.
  WorkerSlot(Pool& pool, const SessionSettings& settings, const Workspace& workspace,
             SessionState& state, DeferredWarnings& deferred, DiskMeter::Origin disk);

  // Waits for the last checkpoint, and replaces a worker or standby that has gone since.
  void ensure_ready();
  // Starts a worker that has only the host's set-up.
  void start_new();

  // The worker's state has changed, so its standby is of no more use.
  void renew_standby(bool is_needed_later);
  // After a request that is meant to change nothing: threads have run, or files may have changed. A
  // standby from before it would then be of another moment than the files that go back with it.
  bool has_moved_on_in_query();
  // After the loss of the worker. Unless `resume`, it only says what a successor would hold.
  State recover(bool resume);
  // Ends the processes. The next request starts a new worker.
  void discard();
  void close();

  // Sees to a standby for fork_into. Returns why there can be none. One that
  // `is_only_read` lacks the threads that would act in both sessions.
  std::optional<Error> prepare_fork(bool is_only_read = false);
  // The standby is a copy of the variables already, so it becomes the worker of `child`.
  std::optional<Error> fork_into(WorkerSlot& child, bool is_only_read);

  // Sees to a standby for keep_standby, and holds all else still. Returns why there can be none.
  std::optional<Error> prepare_to_keep();
  // Hands it over. A copy of it takes its place.
  std::shared_ptr<KeptStandby> keep_standby();
  // A restore has these steps, with the files put back before the last. The first changes nothing
  // that shows, and the second returns false if the worker may still be writing.
  void prepare_to_restore(KeptStandby& kept);
  bool end_for_restore(std::vector<Warning>& warnings);
  void resume_from(std::shared_ptr<KeptStandby> kept, RepairList repairs);

  // A new worker would be the same as this one, so it needs no standby.
  bool is_replaceable() const { return settings_.rollback && !state_.has_run_code; }

  // As the workspace knows it. It may have died since.
  pid_t own_worker() const { return own_worker_; }

  // After ensure_ready.
  Connection& connection() { return *connection_; }
  FileTracker& files() { return files_; }
  // Any thread.
  Monitor& monitor() { return *monitor_; }
  OutputDrain& drain() { return *drain_; }
  PendingCalls& pending_calls() { return pending_calls_; }
  ConnectionLog& connection_log() { return *connection_log_; }

 private:
  // True if the standby has been killed since it was taken.
  bool await_checkpoint();
  void take_checkpoint(bool wanted, bool is_main_thread_only = false);
  // Sees to a current standby, whatever the settings. Returns the loss that the model has yet to be
  // told of, if any.
  std::optional<Loss> require_standby();
  void install_copy();
  void drop_copy();
  // Returns the reason if the standby is lost. If the host only lacks descriptors, it throws
  // and the promotion stays due.
  std::optional<std::string> promote();
  void promote_or_lose();
  bool wants_standby() const;
  std::shared_ptr<SyscallGate> make_gate(FreshWorker& worker);
  void connect(sys::Process process, LinkEnds link, std::shared_ptr<SyscallGate> gate);
  // Puts the standby in the place of a lost worker. False if that could not be done.
  bool roll_back();
  void take_over(Monitor::PromotedStandby promoted, LinkEnds link);
  // These two return false if the worker died.
  bool replay_setup();
  bool run_internal(const std::string& action);

  Pool& pool_;
  const SessionSettings& settings_;
  const std::string workspace_;
  const std::string private_folder_;
  SessionState& state_;
  DeferredWarnings& deferred_;
  const std::shared_ptr<Monitor> monitor_;
  const std::shared_ptr<OutputDrain> drain_;
  // In a fork that is only read: its parent's, whose jobs stay frozen meanwhile.
  std::weak_ptr<Monitor> frozen_parent_;
  FileTracker files_;
  std::optional<Connection> connection_;
  pid_t own_worker_ = 0;
  // Its copy is to be the next standby.
  std::shared_ptr<KeptStandby> copy_source_;
  // There is no worker, and the files are back. The next request promotes the standby.
  std::optional<wire::Promotion> due_promotion_;
  // A standby is wanted, and was put off so that the worker's threads would stay parked.
  bool is_standby_due_ = false;
  // Standbys may be kept for long, so the worker must not copy ahead what it shares with them.
  bool shares_pages_ = false;
  PendingCalls pending_calls_;
  const std::shared_ptr<ConnectionLog> connection_log_ = std::make_shared<ConnectionLog>();
};

}  // namespace stepbox::host
