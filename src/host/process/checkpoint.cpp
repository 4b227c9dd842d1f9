#include "host/process/checkpoint.h"

#include <algorithm>
#include <csignal>
#include <system_error>

#include "host/process/help.h"
#include "sys/proc_files.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

// A fork takes some 20 ms a gigabyte. The rest is for a crowded machine.
constexpr auto kBaseDeadline = 2s;
constexpr double kSlowestFork = 1 << 30;  // Bytes a second.
constexpr auto kAfterInterrupt = 3s;
constexpr std::uint32_t kMostRequestsForHelp = 4096;

}  // namespace

Checkpoint::Checkpoint(ProcessGroup& group, std::shared_ptr<Children> children,
                       const sys::Process& worker, std::uint64_t memory, sys::Instant now)
    : group_(group),
      children_(std::move(children)),
      worker_(worker),
      deadline_(now + kBaseDeadline +
                sys::from_seconds(static_cast<double>(memory) / kSlowestFork)) {
  group_.grant_fork(worker_.pid());
}

Checkpoint::~Checkpoint() {
  if (child_) group_.dismiss(child_.pid());
}

void Checkpoint::hear(const wire::Notice& notice, sys::Packet packet) {
  const pid_t sender = packet.sender;
  if (notice.kind == wire::NoticeKind::kForked && sender == worker_.pid()) {
    forked_ = notice;
    if (notice.detail == wire::kThreadsNotParked) {
      failure_ = "a thread of a native library could not be saved";
    } else if (notice.detail != 0) {
      failure_ =
          "the fork failed: " + std::generic_category().message(static_cast<int>(notice.detail));
    }
  } else if (notice.kind == wire::NoticeKind::kParked && sender != worker_.pid() && !child_) {
    if (is_earlier_copy(sender)) return;
    identify(sender);
    parked_ = notice;
    line_ = std::move(packet.fds.front());
    if (!line_) failure_ = "too many files are open";
  } else if (is_request_for_help(notice)) {
    if (++requests_for_help_ <= kMostRequestsForHelp) give_help(worker_, notice, packet);
  } else if (sender == worker_.pid()) {
    gave_up_ = gave_up_ || notice.kind == wire::NoticeKind::kFault ||
               notice.kind == wire::NoticeKind::kExit ||
               notice.kind == wire::NoticeKind::kChannelLost;
  }
  if (child_ && is_earlier_copy(child_.pid())) failure_ = "an earlier copy answered in its place";
}

// The copy of a checkpoint that was given up can report late, and holds an earlier moment.
bool Checkpoint::is_earlier_copy(pid_t child) const {
  return forked_ && forked_->operations != static_cast<std::uint64_t>(child);
}

// The kernel named the sender, but that pid could have been reused since. So look at the process
// after the pidfd pins it.
void Checkpoint::identify(pid_t child) {
  sys::Fd pidfd = sys::open_pidfd(child);
  const auto facts = pidfd ? sys::read_facts(child) : std::nullopt;
  if (!facts) {
    failure_ = "the copy could not be held: " + std::generic_category().message(errno);
  } else if (facts->parent == worker_.pid() && !group_.has(child) &&
             (!children_ || children_->release_standby(child))) {
    child_ = sys::Process(child, std::move(pidfd));
    child_.signal(SIGSTOP);
    group_.admit(child, {.threads = 1});
  }
}

void Checkpoint::look_for_dead_child() {
  if (!forked_ || child_ || !failure_.empty()) return;
  const auto facts = sys::read_facts(static_cast<pid_t>(forked_->operations));
  if (!facts || facts->state == 'Z') failure_ = "the copy died as it was made";
}

ProcessGroup::Allowance Checkpoint::allowance() const {
  const auto member = group_.owner_of(worker_.pid());
  ProcessGroup::Allowance allowance = member ? member->allowance : ProcessGroup::Allowance{1};
  // An earlier step may have had a higher limit. The count is the kernel's.
  if (allowance.threads && parked_.amount >= *allowance.threads) {
    const auto facts = sys::read_facts(worker_.pid());
    allowance.threads = std::max(*allowance.threads, facts ? facts->threads : 0);
  }
  return allowance;
}

bool Checkpoint::extend(sys::Instant now) {
  if (std::exchange(interrupted_, true)) return false;
  if (!worker_returned()) worker_.signal(wire::kInterruptSignal);
  deadline_ = now + kAfterInterrupt;
  return true;
}

bool Checkpoint::revoke_permit() {
  return group_.revoke_fork(worker_.pid()) && (!child_ || is_earlier_copy(child_.pid()));
}

Standby Checkpoint::take_standby() {
  if (!worker_returned() || !child_ || !failure_.empty()) return {};
  StandbyContents contents{.lacks_threads = forked_->amount > 0,
                           .traits = parked_.detail,
                           .threads = parked_.amount,
                           .files_digest = parked_.operations,
                           .stream_count = parked_.depth};
  for (std::uint32_t i = 0; i < std::min(parked_.frame_count, wire::Notice::kMaxFrames); ++i) {
    const auto& name = parked_.frames[i].function;
    const auto is_printable = [](char byte) { return byte >= ' ' && byte <= '~'; };
    contents.streams.emplace_back(name.begin(), std::ranges::find_if_not(name, is_printable));
  }
  return {std::move(child_), std::move(line_), std::move(contents), allowance()};
}

std::string Checkpoint::failure() const {
  return failure_.empty() ? "it was not ready in time" : failure_;
}

}  // namespace stepbox::host
