#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "host/process/process_tree.h"
#include "sys/packets.h"
#include "sys/process.h"
#include "wire/notice.h"

namespace stepbox::host {

// What a standby holds, on its own word. The code can lie here, and then misleads only itself.
struct StandbyContents {
  // The worker had other threads, which this copy lacks.
  bool lacks_threads = false;
  // Of wire::StandbyTrait.
  std::uint32_t traits = 0;
  // Beside the main one.
  std::uint64_t threads = 0;
  // Of the files that it has open or mapped.
  std::uint64_t files_digest = 0;
  // The names of the sockets and pipes that it shares, and how many there are, named or not.
  std::vector<std::string> streams;
  std::uint32_t stream_count = 0;

  // The worker has threads that go on by themselves whenever they are not parked.
  bool has_active_threads() const {
    return lacks_threads || (traits & (wire::kHasPythonThreads | wire::kHasWakingThreads)) != 0;
  }
};

// A parked copy of a worker.
struct Standby {
  sys::Process process;
  // The socket on which it waits to be promoted.
  sys::Fd line;
  StandbyContents contents;
  // What it may do once it is promoted: as much as the worker, and at least start its threads.
  ProcessGroup::Allowance allowance;

  explicit operator bool() const { return static_cast<bool>(process); }
};

// One attempt at a standby: a permit for one fork, a deadline, and proof of who the child is.
class Checkpoint {
 public:
  // `worker` forks, and may be a standby that is kept. `children` are its, if it may have any.
  Checkpoint(ProcessGroup& group, std::shared_ptr<Children> children, const sys::Process& worker,
             std::uint64_t memory, sys::Instant now);
  // Kills a child that was not taken.
  ~Checkpoint();

  void hear(const wire::Notice& notice, sys::Packet packet);

  // The worker is back at its channel.
  bool worker_returned() const { return forked_.has_value(); }
  // It said that it was crashing or exiting, so no one else has killed it.
  bool worker_gave_up() const { return gave_up_; }
  bool has_child() const { return static_cast<bool>(child_); }
  bool is_settled() const { return worker_returned() && (child_ || !failure_.empty()); }
  sys::Instant deadline() const { return deadline_; }

  // Fails the attempt if the copy has died before it was ready.
  void look_for_dead_child();

  // The first call interrupts the code's at-fork hooks, allows a little longer, and returns true.
  bool extend(sys::Instant now);

  // True if the permit may have made a process that is not held here.
  bool revoke_permit();
  // The frozen standby, if all went well.
  Standby take_standby();
  std::string failure() const;

 private:
  bool is_earlier_copy(pid_t child) const;
  void identify(pid_t child);
  ProcessGroup::Allowance allowance() const;

  ProcessGroup& group_;
  const std::shared_ptr<Children> children_;
  const sys::Process& worker_;
  sys::Instant deadline_;
  bool interrupted_ = false;
  bool gave_up_ = false;
  std::uint32_t requests_for_help_ = 0;
  std::optional<wire::Notice> forked_;
  wire::Notice parked_;
  sys::Process child_;
  sys::Fd line_;
  std::string failure_;
};

}  // namespace stepbox::host
