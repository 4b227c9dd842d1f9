#pragma once

#include <optional>
#include <string>

#include "host/process/checkpoint.h"
#include "host/process/process_tree.h"
#include "host/process/survival.h"
#include "wire/launch.h"
#include "wire/link.h"

namespace stepbox::host {

// Keeps a session's standby: takes a new one, retires the old one, and promotes it.
class Checkpointer {
 public:
  struct Conclusion {
    bool worker_returned = false;
    // The last request ruined the worker, so the standby from before that request was kept.
    bool undone = false;
    // The fork may have made a process that is not held.
    bool may_have_stray = false;
    // Why a worker that is well has no standby.
    std::optional<std::string> failure;
  };

  explicit Checkpointer(ProcessTree& tree) : tree_(tree) {}

  bool is_under_way() const { return attempt_.has_value(); }

  // The worker's state has changed, so the standby may no longer stand in for it.
  void outdate() { is_current_ = false; }
  // These return when check() is next due. Empty means that it is time to conclude.
  sys::Instant begin(std::uint64_t memory, std::optional<std::uint64_t> memory_limit,
                     sys::Instant now);
  std::optional<sys::Instant> check(sys::Instant now);
  // True if it is time to conclude.
  bool hear(const wire::Notice& notice, sys::Packet packet);
  // Kills a worker that has not returned.
  Conclusion conclude();
  // For a worker that is killed in mid-checkpoint. Returns Conclusion::may_have_stray.
  bool abandon();

  // After the host was stopped for `length`.
  void resume(sys::Duration length);

  StandbyState state() const;
  // There was a standby, and it has since been killed.
  bool is_lost() const { return is_current_ && standby_.process.ended(); }
  const StandbyContents& contents() const { return standby_.contents; }
  const sys::Process& standby() const { return standby_.process; }
  // How many members of the process group are held here.
  std::size_t processes() const;

  // Gives the standby its new link and thaws it. Empty if none is usable.
  std::optional<Standby> promote(const wire::LinkEnds& far, wire::Promotion reason);
  // The standby stays a member of the group, for its new owner to dismiss.
  Standby hand_over();
  // One that is as the worker is now, or is to take the place of one that has gone.
  void install(Standby standby);
  void kill_standby();

 private:
  ProcessTree& tree_;
  std::optional<Checkpoint> attempt_;
  std::optional<std::uint64_t> memory_limit_;
  // How long the host has been stopped during the attempt.
  sys::Duration suspended_{};
  Standby standby_;
  // True from a checkpoint's success until the worker's state changes.
  bool is_current_ = false;
};

}  // namespace stepbox::host
