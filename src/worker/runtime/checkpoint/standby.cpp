#include "worker/runtime/checkpoint/standby.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <optional>

#include "sys/packets.h"
#include "worker/runtime/checkpoint/inheritance.h"
#include "worker/runtime/checkpoint/open_files.h"
#include "worker/runtime/child_processes.h"
#include "worker/runtime/descriptors.h"

namespace stepbox::worker {
namespace {

// Lifts the soft limit on descriptors for its lifetime, since the code may have reached it.
class DescriptorRoom {
 public:
  DescriptorRoom() {
    ::getrlimit(RLIMIT_NOFILE, &limit_);
    const rlimit lifted{limit_.rlim_max, limit_.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &lifted);
  }
  DescriptorRoom(const DescriptorRoom&) = delete;
  DescriptorRoom& operator=(const DescriptorRoom&) = delete;
  ~DescriptorRoom() { ::setrlimit(RLIMIT_NOFILE, &limit_); }

 private:
  rlimit limit_{};
};

// The code can read from the control socket or shut it, so the answer comes on a socket of its own.
sys::Fd send_with_return_line(const wire::Notice& notice) {
  std::array<int, 2> ends{-1, -1};
  ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  const sys::Fd hosts_end(ends[1]);
  sys::send_packet(kControlFd, std::as_bytes(std::span(&notice, 1)), {hosts_end.get()});
  return sys::Fd(ends[0]);
}

wire::Promotion await_promotion(const Handover& handover) {
  const DescriptorRoom room;
  part_from_children();
  const OpenFiles files(handover.worker);
  wire::Notice parked{wire::NoticeKind::kParked, handover.traits};
  if (!unshare_anonymous_memory(handover.map)) parked.detail |= wire::kSharesMemory;
  if (handover.threads != nullptr) {
    parked.amount = handover.threads->count();
    if (files.would_share_wake_ups(!handover.threads->were_all_asleep(), handover.renewed)) {
      parked.detail |= wire::kSharesWakeUps;
    }
  }
  files.name_streams(parked);

  const sys::Fd line = send_with_return_line(parked);
  wire::Promotion reason{};
  const auto link = wire::receive_link(line.get(), std::as_writable_bytes(std::span(&reason, 1)));
  if (!link) ::_exit(0);
  files.resume(*link, reason);
  return reason;
}

}  // namespace

wire::Promotion stand_by(const Handover& handover) {
  const wire::Promotion reason = await_promotion(handover);
  revive_main_thread();
  // Better no session than one that waits for ever on a missing thread.
  if (handover.threads != nullptr && !handover.threads->revive()) ::_exit(1);
  handover.timers.restore();
  return reason;
}

sys::Fd ask_host_for_memory_map() {
  sys::Fd line = send_with_return_line({wire::NoticeKind::kNeedsMemoryMap});
  // Only if need be, since the code's threads are still running and would see it.
  std::optional<DescriptorRoom> room;
  if (!line) {
    room.emplace();
    line = send_with_return_line({wire::NoticeKind::kNeedsMemoryMap});
  }
  return std::move(sys::receive_descriptors(line.get())[0]);
}

}  // namespace stepbox::worker
