#include "host/process/kept_standby.h"

#include <sys/socket.h>

#include <csignal>

#include "wire/launch.h"

namespace stepbox::host {
namespace {

constexpr std::chrono::milliseconds kCopyCheckPeriod{20};
constexpr std::uint64_t kRoomToGrow = std::uint64_t{16} << 20;

std::optional<std::uint64_t> memory_of(const sys::Process& process) {
  return sys::memory_in_status(sys::read_small_file(sys::proc_path(process.pid(), "status")));
}

}  // namespace

KeptStandby::KeptStandby(Supervisor& supervisor, Standby standby, std::shared_ptr<SyscallGate> gate)
    : supervisor_(supervisor),
      standby_(std::move(standby)),
      gate_(std::move(gate)),
      memory_(memory_of(standby_.process).value_or(0)) {}

// Only one that the code has tampered with does.
bool KeptStandby::has_grown() {
  return memory_ > 0 && memory_of(standby_.process).value_or(0) > memory_ + kRoomToGrow;
}

void KeptStandby::order_copy() {
  const std::lock_guard lock(mutex_);
  failure_ = "its process has been killed";
  if (!is_member_ || !is_alive()) return;
  sys::SocketPair pair = sys::make_packet_pair();
  Watch watch = supervisor_.watch(*this, pair.near.get(), 0);
  const wire::Promotion order = wire::Promotion::kCopy;
  if (!sys::send_packet(standby_.line.get(), std::as_bytes(std::span(&order, 1)),
                        {pair.far.get()})) {
    sys::fail("ask a checkpoint for a copy");
  }
  notices_ = std::move(pair.near);
  watch_ = std::move(watch);
  children_ = gate_->open_for(standby_.process.pid());
  const sys::Instant now = sys::Clock::now();
  attempt_.emplace(gate_->group(), children_, standby_.process, memory_, now);
  suspended_ = {};
  supervisor_.schedule(*this, now + kCopyCheckPeriod);
  standby_.process.signal(SIGCONT);
}

void KeptStandby::on_ready(int /*tag*/) {
  const std::lock_guard lock(mutex_);
  if (!attempt_) return;
  wire::Notice notice;
  sys::Packet packet = sys::receive_packet(
      notices_.get(), std::as_writable_bytes(std::span(&notice, 1)), 1, MSG_DONTWAIT);
  if (packet.size < 0 && errno == EAGAIN) return;
  const bool has_ended = packet.size <= 0 && packet.sender == 0;
  if (static_cast<std::size_t>(packet.size) == sizeof notice)
    attempt_->hear(notice, std::move(packet));
  if (has_ended || attempt_->is_settled()) conclude();
}

void KeptStandby::on_due(sys::Instant now) {
  const std::lock_guard lock(mutex_);
  if (!attempt_) return;
  attempt_->look_for_dead_child();
  const sys::Instant own_time = now - suspended_;
  if (attempt_->is_settled() || !is_alive() || has_grown() ||
      (own_time >= attempt_->deadline() && !attempt_->extend(own_time))) {
    return conclude();
  }
  supervisor_.schedule(*this, now + kCopyCheckPeriod);
}

void KeptStandby::on_failure(const char* /*what*/) {
  const std::lock_guard lock(mutex_);
  if (attempt_) conclude();
}

void KeptStandby::on_resumed(sys::Instant since, sys::Instant now) {
  const std::lock_guard lock(mutex_);
  suspended_ += now - since;
  if (!attempt_) standby_.process.signal(SIGSTOP);
  copy_.process.signal(SIGSTOP);
}

void KeptStandby::conclude() {
  // Killed first, so that a fork that is under way cannot complete unseen.
  const bool has_returned = attempt_->worker_returned() && !has_grown();
  standby_.process.signal(has_returned ? SIGSTOP : SIGKILL);
  const bool has_stray = attempt_->revoke_permit();
  copy_ = attempt_->take_standby();
  copy_.contents = standby_.contents;
  copy_.allowance = standby_.allowance;
  failure_ = attempt_->failure();
  attempt_.reset();
  watch_ = {};
  notices_.reset();
  if (!has_returned || is_retired_) end_process();
  changed_.notify_all();
  const auto children = std::exchange(children_, nullptr);
  if (!has_stray) return;
  // The gate keeps the job alive, since this may be on its way out.
  supervisor_.in_background(*gate_, [gate = gate_, children, pid = standby_.process.pid()] {
    if (!children) return gate->group().kill_strays(pid);
    children->expect_stray();
    children->end_all(false);
  });
}

std::optional<std::string> KeptStandby::await_copy() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !attempt_; });
  return copy_ ? std::nullopt : std::optional(failure_);
}

Standby KeptStandby::take_copy() {
  const std::lock_guard lock(mutex_);
  return std::exchange(copy_, {});
}

void KeptStandby::drop_copy() {
  await_copy();
  if (const Standby copy = take_copy()) gate_->group().dismiss(copy.process.pid());
}

void KeptStandby::end_process() {
  standby_.process.kill();
  if (std::exchange(is_member_, false)) gate_->group().dismiss(standby_.process.pid());
}

void KeptStandby::retire() {
  const std::lock_guard lock(mutex_);
  is_retired_ = true;
  if (!attempt_) end_process();
}

void KeptStandby::kill() {
  std::unique_lock lock(mutex_);
  standby_.process.kill();
  if (attempt_) conclude();
  end_process();
  lock.unlock();
  drop_copy();
}

}  // namespace stepbox::host
