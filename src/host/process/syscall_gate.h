#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "confine/gate.h"
#include "host/loop/supervisor.h"
#include "host/network/broker.h"
#include "host/process/children.h"
#include "host/process/metadata_calls.h"
#include "host/process/process_group.h"

namespace stepbox::host {

// Answers the system calls of one process group that wait for the host. Each kind of request has a
// method of its own. A call goes on only if its registers alone show it to be allowed; where an
// argument lies in memory, the host makes the call itself, on a copy.
class SyscallGate : public EventHandler {
 public:
  struct Terms {
    // The code may start processes.
    bool processes = false;
    MetadataCalls metadata;
    // Empty without processes or a list of hosts.
    std::shared_ptr<NetworkBroker> network;
    // Its children are background jobs once their step has ended.
    bool shell = false;
    // Its processes have a root folder of their own (confine/file_view.h).
    bool hides_files = false;
  };

  // `founder` is a fresh worker. `listener` is empty where the kernel gives none.
  SyscallGate(Supervisor& supervisor, pid_t founder, sys::Fd listener, Terms terms);

  ProcessGroup& group() { return group_; }
  const std::shared_ptr<NetworkBroker>& network() const { return terms_.network; }
  bool hides_files() const { return terms_.hides_files; }
  bool keeps_jobs() const { return terms_.processes && terms_.shell; }

  // Answers for `worker` from now on. Returns its children, if it may have any. Those are `jobs`,
  // if an earlier worker has left some.
  std::shared_ptr<Children> open_for(pid_t worker, std::shared_ptr<Children> jobs = nullptr);
  // These reach, in the background, what a freeze or a kill may have missed.
  void catch_up_with(const std::shared_ptr<Children>& children);
  void end_in_background(const std::shared_ptr<Children>& children);

 private:
  struct Waiting {
    confine::GateRequest request;
    sys::Instant since;
  };

  struct Caller {
    pid_t process = 0;
    // A worker or a standby, and not one of the code's children.
    bool is_member = false;
    ProcessGroup::Allowance allowance;
    // Of the worker in whose tree it is.
    std::shared_ptr<Children> children;
  };

  // A thread that was lately allowed to start another, which the kernel may not count yet.
  struct ThreadStart {
    pid_t worker;
    sys::Instant at;
  };

  void on_ready(int tag) override;
  void on_due(sys::Instant now) override;
  void on_failure(const char* what) override;

  std::shared_ptr<Children> tree_of(pid_t thread);
  std::optional<Caller> identify(pid_t thread, std::shared_ptr<Children> children);

  // These return false if the verdict has to wait.
  bool decide(const Waiting& waiting, sys::Instant now);
  bool decide_process(const Waiting& waiting, const Caller& caller, sys::Instant now);
  bool decide_thread(const Waiting& waiting, const Caller& caller, sys::Instant now);
  bool decide_signal(const confine::GateRequest& request, const Caller& caller);
  bool decide_session(const confine::GateRequest& request, const Caller& caller);
  bool decide_open(const confine::GateRequest& request, const Caller& caller);
  bool decide_socket(const Waiting& waiting, const Caller& caller, sys::Instant now);
  // Answers with the errno, or the 0, that `call` returns on a background thread. It returns
  // nothing if it has answered.
  bool answer_in_background(const confine::GateRequest& request,
                            std::function<std::optional<int>()> call);
  bool answer(const confine::GateRequest& request, int error);
  bool allow(const confine::GateRequest& request);

  void scan(const std::shared_ptr<Children>& children);

  Supervisor& supervisor_;
  const sys::Fd listener_;
  const Terms terms_;
  ProcessGroup group_;
  std::mutex mutex_;
  bool is_open_ = false;
  Watch watch_;
  std::vector<std::weak_ptr<Children>> trees_;
  std::map<pid_t, ThreadStart> thread_starts_;
  std::vector<Waiting> undecided_;
  std::atomic<int> calls_in_background_ = 0;
  std::atomic<bool> scanning_ = false;
};

}  // namespace stepbox::host
