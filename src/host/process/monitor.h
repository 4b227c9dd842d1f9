#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "host/loop/supervisor.h"
#include "host/process/budget.h"
#include "host/process/checkpointer.h"
#include "host/process/idle_watch.h"
#include "host/process/job_watch.h"
#include "host/process/kept_standby.h"
#include "host/process/process_tree.h"
#include "host/process/step_machine.h"
#include "host/process/warning.h"
#include "host/workspace/disk_meter.h"
#include "host/workspace/moment.h"
#include "sys/event.h"
#include "wire/launch.h"
#include "wire/link.h"

namespace stepbox::host {

// How a request to the worker ended.
struct Ending {
  std::optional<Stop> stop;
  // The worker was killed, or had died.
  bool lost_worker = false;
  pid_t worker_pid = 0;
  Usage usage;
  // Of the children that the stop has ended, and of background jobs before the request.
  std::vector<Warning> warnings;
};

// What happened since the last step.
struct IdleReport {
  // Why there is no worker now, if there was one.
  std::optional<std::string> loss;
  // The standby that is left is from before the last request.
  bool undone = false;
  // The worker is well, but its standby was killed from outside or by the idle watch.
  bool lost_standby = false;
  std::vector<Warning> warnings;
};

// What killing the worker would cost if there is no standby.
enum class KillCost {
  kSessionState,
  kNothing,       // It has run no step, so a new one can be made the same.
  kHousekeeping,  // The same, and the request is the session's own, which cancel() leaves alone.
};

// What a worker may be waiting on while the session's thread is away from it, as when that thread
// waits for the GIL. The descriptors are the host's ends, and are only looked at.
struct Backlog {
  int channel = -1;
  std::array<int, 2> streams{-1, -1};
  // Part of a request or a reply is still to be sent.
  bool is_sending = false;
};

struct Progress {
  Usage usage;
  std::uint64_t memory = 0;
  std::optional<wire::Notice> position;
};

// Holds one session's processes to their limits. The session's thread tells it what is being
// asked of the worker; the supervisor's thread does the watching. It never touches the channel.
//
// It only connects the parts: Budget measures, next_transition decides, ProcessTree acts, and
// Checkpointer keeps the standby.
class Monitor : public EventHandler {
 public:
  // `limits` are the session's own, which hold for its background jobs between steps.
  Monitor(Supervisor& supervisor, DiskMeter::Origin disk, const Limits& limits);

  // Set when the monitor has halted the step, or by anything else that wants the session's thread.
  const sys::Event& wake() const { return wake_; }
  // Any thread.
  void wake_session();

  // Takes over an idle worker, in place of any processes held so far.
  void adopt(sys::Process worker, sys::Fd control, std::shared_ptr<SyscallGate> gate);

  // Waits for a checkpoint that is under way, and for what follows it in the background.
  IdleReport settle();
  // The same wait, which leaves the report for later.
  void await_quiet();

  void begin(const Limits& limits, KillCost kill_cost, bool excludes_cpu_wait = false);
  // False once a stop has been decided.
  bool tool_started();
  void tool_ended();
  // Between these, the session's thread does not attend to the worker.
  void reader_left(const Backlog& backlog);
  void reader_returned();
  void stop(Stop stop);
  // The worker is dead or frozen, so nothing more will arrive from it.
  bool halted() const { return halted_; }
  // `answered`: Done arrived. A worker over `memory_limit` is not kept.
  Ending end(bool answered, std::optional<std::uint64_t> memory_limit, std::uint64_t seen_growth);

  // Any thread. These concern the request that is under way, if any.
  void cancel();
  std::optional<Progress> progress();

  // One of these two follows each request that changes the worker's state, since the standby is
  // then of no more use. If the first returns true, the worker must be sent wire::Checkpoint.
  [[nodiscard]] bool begin_checkpoint(std::optional<std::uint64_t> memory_limit);
  void drop_standby();
  // Called in the background with each new standby. settle() waits for it. If it throws, the
  // standby is dropped with a warning.
  void on_checkpoint(std::function<void(Holder standby)> hook);
  StandbyState standby_state();
  StandbyContents standby_contents();
  pid_t worker_pid();
  Holder holder();
  // As it was last measured.
  std::uint64_t memory();
  // These two scan for them.
  std::vector<std::string> child_names();
  std::vector<pid_t> child_pids();
  // Between requests: freezes the children, if there may be any, and says whether.
  bool freeze_children();
  // Any thread. After that, background jobs need not wait for the next request.
  void thaw_jobs();

  // Gives up the standby, which must be current. Until one is installed, there is none.
  std::shared_ptr<KeptStandby> keep_standby();
  // After release(), the standby may be of another gate than the last worker.
  void install_standby(Standby standby, std::shared_ptr<SyscallGate> gate);
  // Between requests: kills the worker and its children. Returns a list of those, if any.
  std::optional<std::string> kill_worker();

  // After the loss of the worker, and before promote(): waits until it can write no more. False at
  // the deadline.
  bool await_killed_worker(sys::Instant deadline);

  struct PromotedStandby {
    Standby standby;
    std::shared_ptr<SyscallGate> gate;
    wire::Promotion reason;
  };
  // Gives the standby its new link and thaws it. Empty if none is usable.
  std::optional<PromotedStandby> promote(const wire::LinkEnds& far, wire::Promotion reason);

  DiskMeter::Origin disk_origin() { return disk_->origin(); }

  // Kills the processes. After close, adopt kills whatever it is given.
  void release();
  void close();
  // After close, once the session's thread no longer waits on wake() or for a killed worker.
  void close_descriptors();

 private:
  enum Tag { kControl, kWorkerEnded };

  void on_ready(int tag) override;
  void on_due(sys::Instant now) override;
  void on_failure(const char* what) override;
  void on_resumed(sys::Instant since, sys::Instant now) override;

  // The rest need the lock.
  bool is_settled() const {
    return !checkpointer_.is_under_way() && jobs_before_next_request_ == 0;
  }
  bool in_step() const { return step_.phase != StepPhase::kIdle; }
  Holder current_holder() const {
    return {checkpointer_.standby().pid(), checkpointer_.contents().files_digest};
  }
  Fallbacks fallbacks() const { return {checkpointer_.state(), replaceable_}; }
  // Gives the event to the step machine, and takes the action that it names.
  void advance(const StepEvent& event, Fallbacks fallbacks);
  void advance(const StepEvent& event) { advance(event, fallbacks()); }
  void want_stop(Stop stop);

  void read_notices();
  void on_worker_death();
  void watch_step(sys::Instant now);
  void watch_disk();
  void watch_tree();
  std::optional<Stop> measure_after_step(std::unique_lock<std::mutex>& lock);
  void watch_idleness(sys::Instant now);
  void become_idle(std::uint64_t saved_memory = 0);
  void conclude_checkpoint();
  void before_next_request(std::function<void()> job);
  void lose_worker(std::string reason);
  void release_worker(bool spares_jobs = false);
  bool may_spare_jobs(const Stop& stop) const;
  void watch_jobs();
  void kill_processes();
  // Unlocks while it waits for them to exit. Returns a list for a message, if any were alive.
  std::optional<std::string> end_children(std::unique_lock<std::mutex>& lock,
                                          std::shared_ptr<Children> children, bool for_good,
                                          bool spares_jobs = false);

  Supervisor& supervisor_;
  sys::Event wake_;
  std::atomic<bool> halted_ = false;
  const std::shared_ptr<DiskMeter> disk_;
  const std::shared_ptr<JobWatch> jobs_;

  // Guards all that follows.
  std::mutex mutex_;
  std::condition_variable changed_;
  bool closed_ = false;
  ProcessTree tree_;
  Checkpointer checkpointer_{tree_};
  sys::Fd control_;
  Watch worker_watch_;
  Watch control_watch_;
  IdleWatch idle_;
  IdleReport idle_report_;
  std::function<void(Holder)> checkpoint_hook_;
  int jobs_before_next_request_ = 0;

  StepState step_;
  Budget budget_;
  std::vector<Warning> job_warnings_;
  std::optional<Backlog> unattended_;  // Only the session's thread writes it.
  bool replaceable_ = false;
  bool cancellable_ = false;
  bool looking_at_disk_ = false;
  bool reading_tree_ = false;
  std::optional<wire::Notice> last_sample_;
};

}  // namespace stepbox::host
