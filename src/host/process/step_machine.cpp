#include "host/process/step_machine.h"

#include <algorithm>

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;
using namespace step_event;
using enum StepPhase;
using enum StepAction;

// A worker answers in microseconds, unless it blocks the signal or the machine is crowded.
constexpr auto kSampleWait = 75ms;
// How long an interrupt may take, by what a kill would lose.
constexpr auto kGraceForThreads = 80ms;
constexpr auto kGraceForVariables = 250ms;
// A signal that comes just before a blocking call does not end it, so it is sent again and again.
constexpr auto kInterruptPeriod = 10ms;

bool is_crash(Cause cause) {
  return cause == Cause::kDied || cause == Cause::kBrokeProtocol || cause == Cause::kUnsupervised;
}

// The worker had sent its answer in time, and the delay was the session thread's.
bool answered_in_time(const Stop& stop) {
  return is_clock(stop.cause) && stop.position &&
         stop.position->kind == wire::NoticeKind::kSample && stop.position->detail == 1;
}

bool announces_death(wire::NoticeKind kind) {
  using enum wire::NoticeKind;
  return kind == kFault || kind == kExit || kind == kChannelLost;
}

Cause cause_of(std::uint32_t inner_limit) {
  switch (static_cast<wire::InnerLimit>(inner_limit)) {
    case wire::InnerLimit::kAllocation:
      return Cause::kAllocation;
    case wire::InnerLimit::kOperations:
      return Cause::kOperations;
    case wire::InnerLimit::kWhileIterations:
      return Cause::kWhileIterations;
  }
  return Cause::kBrokeProtocol;
}

struct Transitions {
  StepState& state;
  KillLoss loss;
  sys::Instant now;

  Transition go(StepPhase phase, StepAction action = kNone,
                std::optional<sys::Instant> call_again = std::nullopt) const {
    state.phase = phase;
    return {std::move(state), action, call_again};
  }
  Transition stay() const { return go(state.phase); }

  Transition kill() const {
    if (!state.stop) state.stop = Stop{Cause::kDied};
    return go(kKilled, kKill);
  }

  Transition await_line(Stop stop, StepAction action) const {
    state.stop = std::move(stop);
    state.deadline = now + kSampleWait;
    return go(kSampling, action, state.deadline);
  }

  Transition interrupt() const {
    return go(kUnwinding, kInterrupt, std::min(now + kInterruptPeriod, state.deadline));
  }

  // Only a kill undoes the step, so a worker is spared only where a kill would lose more.
  bool is_worth_sparing() const {
    return !is_crash(state.stop->cause) && loss != KillLoss::kNothing;
  }

  Transition enforce() const {
    if (answered_in_time(*state.stop)) return go(kFrozen, kFreeze);
    if (!is_worth_sparing()) return kill();
    state.deadline = now + (loss == KillLoss::kThreads ? kGraceForThreads : kGraceForVariables);
    return interrupt();
  }

  Transition operator()(const StopWanted& event) const {
    return state.phase == kRunning ? await_line(event.stop, kAskForLine) : stay();
  }

  Transition operator()(const Heard& event) const {
    const wire::Notice& notice = event.notice;
    if (state.phase == kRunning && announces_death(notice.kind)) {
      // It is about to end by itself, and its exit status is worth having.
      return await_line({.cause = Cause::kDied, .position = notice}, kNone);
    }
    if (state.phase == kRunning && notice.kind == wire::NoticeKind::kLimit) {
      state.stop = {.cause = cause_of(notice.detail), .amount = notice.amount, .computing = true};
    } else if (state.phase != kSampling || state.stop->position) {
      return stay();
    }
    state.stop->position = notice;
    return enforce();
  }

  Transition operator()(const TimePassed& event) const {
    const bool is_over = now >= state.deadline;
    if (state.phase == kSampling) return is_over ? enforce() : go(kSampling, kNone, state.deadline);
    if (state.phase != kUnwinding) return stay();
    return is_over || event.memory_runs_away ? go(kFrozen, kFreeze) : interrupt();
  }

  Transition operator()(const WorkerDied& /*event*/) const {
    return state.phase == kIdle ? stay() : kill();
  }

  Transition operator()(const Aborted& event) const {
    if (state.phase == kIdle) return stay();
    state.stop = event.stop;
    return kill();
  }

  Transition operator()(const Collected& event) const {
    if (state.phase == kKilled) return stay();
    if (!event.answered) return kill();
    if (state.stop && answered_in_time(*state.stop)) state.stop.reset();
    return go(kMeasuring, state.phase == kFrozen ? kThaw : kNone);
  }

  Transition operator()(const Measured& event) const {
    if (state.phase != kMeasuring) return stay();
    if (!state.stop) state.stop = event.passed;
    const bool is_unfit =
        event.passed && (event.passed->cause == Cause::kDied || event.too_large_to_keep);
    return is_unfit || (state.stop && !is_worth_sparing()) ? kill() : go(kIdle);
  }
};

}  // namespace

Transition next_transition(StepState state, const StepEvent& event, Fallbacks fallbacks,
                           sys::Instant now) {
  return std::visit(Transitions{state, what_survives_a_kill(fallbacks).loss, now}, event);
}

}  // namespace stepbox::host
