#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "host/loop/supervisor.h"
#include "host/process/checkpoint.h"
#include "host/process/syscall_gate.h"

namespace stepbox::host {

// The process of a checkpoint that the host holds. It is never promoted: it stays frozen, but for
// the moments in which it forks a standby like itself. Any thread may use it.
class KeptStandby : public EventHandler {
 public:
  KeptStandby(Supervisor& supervisor, Standby standby, std::shared_ptr<SyscallGate> gate);
  ~KeptStandby() override { kill(); }

  const StandbyContents& contents() const { return standby_.contents; }
  const std::shared_ptr<SyscallGate>& gate() const { return gate_; }
  bool is_alive() const { return !standby_.process.ended(); }

  // Returns at once. The last copy must have been taken.
  void order_copy();
  // Waits for the copy. Returns why there is none, if there is none.
  std::optional<std::string> await_copy();
  // After that. It is a member of the gate's group, for the taker to dismiss.
  Standby take_copy();
  void drop_copy();

  // Ends the process once any copy that was ordered is made.
  void retire();
  // Ends it now, and any copy that has not been taken.
  void kill();

 private:
  void on_ready(int tag) override;
  void on_due(sys::Instant now) override;
  void on_failure(const char* what) override;
  void on_resumed(sys::Instant since, sys::Instant now) override;

  // These need the lock.
  bool has_grown();
  void conclude();
  void end_process();

  Supervisor& supervisor_;
  const Standby standby_;
  const std::shared_ptr<SyscallGate> gate_;
  const std::uint64_t memory_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<Children> children_;
  std::optional<Checkpoint> attempt_;
  // How long the host has been stopped during the attempt.
  sys::Duration suspended_{};
  sys::Fd notices_;
  Watch watch_;
  bool is_retired_ = false;
  bool is_member_ = true;
  Standby copy_;
  std::string failure_;
};

}  // namespace stepbox::host
