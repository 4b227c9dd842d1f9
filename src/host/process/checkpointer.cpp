#include "host/process/checkpointer.h"

#include <algorithm>
#include <csignal>

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

// The code's threads and at-fork hooks run on during a checkpoint.
constexpr auto kCheckPeriod = 20ms;
constexpr std::uint64_t kMemoryHeadroom = std::uint64_t{64} << 20;

}  // namespace

sys::Instant Checkpointer::begin(std::uint64_t memory, std::optional<std::uint64_t> memory_limit,
                                 sys::Instant now) {
  attempt_.emplace(tree_.gate()->group(), tree_.children(), tree_.worker(), memory, now);
  memory_limit_ = memory_limit;
  suspended_ = {};
  return now + kCheckPeriod;
}

std::optional<sys::Instant> Checkpointer::check(sys::Instant now) {
  const std::uint64_t memory = tree_.memory().value_or(0);
  const std::uint64_t excess = memory - std::min(memory, memory_limit_.value_or(memory));
  const sys::Instant own_time = now - suspended_;
  attempt_->look_for_dead_child();
  if (attempt_->is_settled() || excess > kMemoryHeadroom ||
      (own_time >= attempt_->deadline() && !attempt_->extend(own_time))) {
    return std::nullopt;
  }
  return now + kCheckPeriod;
}

bool Checkpointer::hear(const wire::Notice& notice, sys::Packet packet) {
  attempt_->hear(notice, std::move(packet));
  return attempt_->is_settled();
}

Checkpointer::Conclusion Checkpointer::conclude() {
  Conclusion conclusion{.worker_returned = attempt_->worker_returned()};
  if (!conclusion.worker_returned) {
    // After a kill from outside the last request is not to blame, and "rolled_back" would be
    // untrue.
    conclusion.undone = standby_ && (attempt_->worker_gave_up() || !tree_.worker().ended());
    // Killed first, so that a fork that is under way cannot complete unseen.
    tree_.kill();
  }
  conclusion.may_have_stray = attempt_->revoke_permit();
  Standby fresh = attempt_->take_standby();
  if (!fresh && conclusion.worker_returned) conclusion.failure = attempt_->failure();
  attempt_.reset();
  if (!conclusion.undone) {
    kill_standby();
    standby_ = std::move(fresh);
  }
  is_current_ = static_cast<bool>(standby_);
  return conclusion;
}

bool Checkpointer::abandon() {
  if (!attempt_) return false;
  const bool may_have_stray = attempt_->revoke_permit();
  attempt_.reset();
  return may_have_stray;
}

void Checkpointer::resume(sys::Duration length) {
  suspended_ += length;
  standby_.process.signal(SIGSTOP);
}

StandbyState Checkpointer::state() const {
  if (!is_current_ || standby_.process.ended()) return StandbyState::kNone;
  return standby_.contents.lacks_threads ? StandbyState::kLacksThreads : StandbyState::kComplete;
}

std::size_t Checkpointer::processes() const {
  return (standby_ ? 1U : 0U) + (attempt_ && attempt_->has_child() ? 1U : 0U);
}

std::optional<Standby> Checkpointer::promote(const wire::LinkEnds& far, wire::Promotion reason) {
  if (state() == StandbyState::kNone ||
      !wire::send_link(standby_.line.get(), std::as_bytes(std::span(&reason, 1)), far)) {
    return std::nullopt;
  }
  tree_.gate()->group().admit(standby_.process.pid(), standby_.allowance);
  standby_.process.signal(SIGCONT);
  return hand_over();
}

Standby Checkpointer::hand_over() {
  is_current_ = false;
  return std::exchange(standby_, {});
}

void Checkpointer::install(Standby standby) {
  kill_standby();
  standby_ = std::move(standby);
  is_current_ = true;
}

void Checkpointer::kill_standby() {
  if (standby_) tree_.gate()->group().dismiss(standby_.process.pid());
  standby_ = {};
}

}  // namespace stepbox::host
