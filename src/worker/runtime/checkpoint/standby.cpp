#include "worker/runtime/checkpoint/standby.h"

#include <sys/wait.h>
#include <unistd.h>

#include "sys/packets.h"
#include "worker/runtime/checkpoint/host_help.h"
#include "worker/runtime/checkpoint/inheritance.h"
#include "worker/runtime/checkpoint/open_files.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/stack_sampler.h"
#include "worker/runtime/state.h"

namespace stepbox::worker {
namespace {

constexpr std::uint64_t kDigestFactor = 0x9e3779b97f4a7c15;

// The host knows a worker's children by their kernel session, which a standby must therefore leave.
void part_from_children() {
  if (state.has_processes) ::setsid();
}

// True in the copy. `notices` takes the place of the control socket, which may be long closed.
bool copy_standby(const sys::Fd& notices, OpenFiles& files) {
  replace_descriptor(kControlFd, notices.get());
  while (::waitpid(-1, nullptr, WNOHANG | __WALL) > 0) {
  }
  const pid_t copy = fork_standby();
  if (copy == 0) return true;
  const auto error = static_cast<std::uint32_t>(copy < 0 ? errno : 0);
  files.share_nothing();
  send_notice({wire::NoticeKind::kForked, error, 0, static_cast<std::uint64_t>(std::max(copy, 0))});
  return false;
}

// While it stays the same, the host need not list them again.
std::uint64_t digest_of_files(const DescriptorTable& table, const MemoryMap& map) {
  std::uint64_t digest = 0;
  const auto add = [&](auto... numbers) {
    ((digest = (digest ^ (digest >> 29) ^ static_cast<std::uint64_t>(numbers)) * kDigestFactor),
     ...);
  };
  for (const Descriptor& one : table) {
    if (one.kind == Descriptor::Kind::kFile) add(one.fd, one.flags, one.device, one.inode);
  }
  for (const Mapping& one : map) {
    if (!one.is_anonymous) add(one.pages.size(), one.protection, one.is_shared, one.inode);
  }
  return digest;
}

wire::Notice describe_standby(const Handover& handover, const OpenFiles& files) {
  wire::Notice parked{wire::NoticeKind::kParked, handover.traits};
  const bool has_waking_threads =
      handover.threads != nullptr && !handover.threads->were_all_asleep();
  if (has_waking_threads) parked.detail |= wire::kHasWakingThreads;
  if (handover.threads != nullptr) parked.amount = handover.threads->count();
  parked.operations = digest_of_files(files.table(), handover.map);
  files.describe(parked, has_waking_threads);
  return parked;
}

Resumption await_promotion(const Handover& handover) {
  const DescriptorRoom room;
  part_from_children();
  OpenFiles files;
  wire::Notice parked = describe_standby(handover, files);
  for (;; part_from_children()) {
    if (!unshare_anonymous_memory(handover.map)) parked.detail |= wire::kSharesMemory;
    const sys::Fd line = send_with_return_line(parked);
    for (bool is_copy = false; !is_copy;) {
      wire::Promotion order{};
      sys::Packet packet =
          sys::receive_packet(line.get(), std::as_writable_bytes(std::span(&order, 1)), 4);
      if (packet.size > 0 && order == wire::Promotion::kCopy) {
        is_copy = copy_standby(packet.fds[0], files);
      } else if (const auto link = wire::link_in(std::move(packet))) {
        return {order, !files.resume(*link, order)};
      } else {
        ::_exit(0);
      }
    }
  }
}

}  // namespace

// A child that sends no signal as it ends is passed over by the code's own wait().
pid_t fork_standby() { return fork_unnoticed(state.has_processes ? 0 : SIGCHLD); }

Resumption stand_by(const Handover& handover) {
  const Resumption resumption = await_promotion(handover);
  revive_main_thread();
  // Better no session than one that waits for ever on a missing thread.
  if (handover.threads != nullptr && !handover.threads->revive()) ::_exit(1);
  handover.timers.restore();
  return resumption;
}

}  // namespace stepbox::worker
