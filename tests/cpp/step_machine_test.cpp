#include "host/process/step_machine.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;
using namespace step_event;
using enum StepPhase;
using enum StepAction;
using enum Cause;
using Notice = wire::NoticeKind;

constexpr Fallbacks kStandby{StandbyState::kComplete};
constexpr Fallbacks kThreadless{StandbyState::kLacksThreads};
constexpr Fallbacks kFirstStep{StandbyState::kNone, true};
constexpr Fallbacks kNoFallback{};

const StopWanted kTimeIsUp{{kTimeout}};
const Heard kLine{{Notice::kSample}};
const Heard kLineAfterAnswer{{Notice::kSample, 1}};
const Collected kAnswer{true};

TEST(Survival, AStandbyComesBeforeANewWorker) {
  const std::pair<Fallbacks, Survival> table[]{
      {kStandby, {Successor::kStandby, KillLoss::kNothing}},
      {{StandbyState::kComplete, true}, {Successor::kStandby, KillLoss::kNothing}},
      {kThreadless, {Successor::kStandby, KillLoss::kThreads}},
      {kFirstStep, {Successor::kNewWorker, KillLoss::kNothing}},
      {kNoFallback, {Successor::kNewWorker, KillLoss::kVariables}}};
  for (const auto& [fallbacks, wanted] : table) EXPECT_EQ(what_survives_a_kill(fallbacks), wanted);
}

struct Turn {
  StepEvent event;
  StepPhase phase;
  StepAction action = kNone;
  sys::Duration at{};
};

struct Story {
  const char* name;
  Fallbacks fallbacks;
  std::vector<Turn> turns;
  std::optional<Cause> cause;
};

// clang-format off
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it would fail the run, as it should.
const Story kStories[]{
  {"an ordinary step", kStandby, {{kAnswer, kMeasuring}, {Measured{}, kIdle}}, {}},
  {"a look at the line is no stop", kStandby, {{kLine, kRunning}, {TimePassed{}, kRunning}}, {}},
  {"a standby means a kill", kStandby,
   {{kTimeIsUp, kSampling, kAskForLine}, {kLine, kKilled, kKill}, {kAnswer, kKilled}}, kTimeout},
  {"so does a first step", kFirstStep,
   {{kTimeIsUp, kSampling, kAskForLine}, {kLine, kKilled, kKill}}, kTimeout},
  {"a worker that gives no line is not waited for", kStandby,
   {{kTimeIsUp, kSampling, kAskForLine}, {TimePassed{}, kSampling, kNone, 74ms},
    {TimePassed{}, kKilled, kKill, 75ms}}, kTimeout},
  {"the first reason stands", kStandby,
   {{kTimeIsUp, kSampling, kAskForLine}, {StopWanted{{kCancelled}}, kSampling},
    {WorkerDied{}, kKilled, kKill}}, kTimeout},
  {"but for an abort", kNoFallback,
   {{kTimeIsUp, kSampling, kAskForLine}, {Aborted{{kUnsupervised}}, kKilled, kKill}}, kUnsupervised},
  {"an interrupt that works keeps the worker", kNoFallback,
   {{kTimeIsUp, kSampling, kAskForLine}, {kLine, kUnwinding, kInterrupt},
    {TimePassed{}, kUnwinding, kInterrupt, 249ms}, {kAnswer, kMeasuring}, {Measured{}, kIdle}},
   kTimeout},
  {"one that fails ends in a kill", kNoFallback,
   {{kTimeIsUp, kSampling, kAskForLine}, {kLine, kUnwinding, kInterrupt},
    {TimePassed{}, kFrozen, kFreeze, 250ms}, {Collected{}, kKilled, kKill}}, kTimeout},
  {"threads earn a shorter grace, and a late answer still counts", kThreadless,
   {{kTimeIsUp, kSampling, kAskForLine}, {kLine, kUnwinding, kInterrupt},
    {TimePassed{}, kFrozen, kFreeze, 80ms}, {kAnswer, kMeasuring, kThaw}, {Measured{}, kIdle}},
   kTimeout},
  {"runaway memory ends the grace", kNoFallback,
   {{StopWanted{{kMemory}}, kSampling, kAskForLine}, {kLine, kUnwinding, kInterrupt},
    {TimePassed{true}, kFrozen, kFreeze}}, kMemory},
  {"an answer that was sent in time is no timeout", kStandby,
   {{kTimeIsUp, kSampling, kAskForLine}, {kLineAfterAnswer, kFrozen, kFreeze},
    {kAnswer, kMeasuring, kThaw}, {Measured{}, kIdle}}, {}},
  {"a false claim of that gains nothing", kStandby,
   {{kTimeIsUp, kSampling, kAskForLine}, {kLineAfterAnswer, kFrozen, kFreeze},
    {Collected{}, kKilled, kKill}}, kTimeout},
  {"nor does it excuse memory", kStandby,
   {{StopWanted{{kMemory}}, kSampling, kAskForLine}, {kLineAfterAnswer, kKilled, kKill}}, kMemory},
  {"an answer after the stop is undone", kStandby,
   {{kTimeIsUp, kSampling, kAskForLine}, {kAnswer, kMeasuring}, {Measured{}, kKilled, kKill}},
   kTimeout},
  {"the worker's own limit comes with its line", kStandby,
   {{Heard{{Notice::kLimit, 1}}, kKilled, kKill}}, kOperations},
  {"an unknown limit is a crash, and is not interrupted", kNoFallback,
   {{Heard{{Notice::kLimit, 99}}, kKilled, kKill}}, kBrokeProtocol},
  {"a dying worker gets a moment", kNoFallback,
   {{Heard{{Notice::kFault}}, kSampling}, {kLine, kSampling}, {TimePassed{}, kKilled, kKill, 75ms}},
   kDied},
  {"a limit that is found last rolls back", kStandby,
   {{kAnswer, kMeasuring}, {Measured{Stop{kDisk}}, kKilled, kKill}}, kDisk},
  {"or is only reported", kNoFallback,
   {{kAnswer, kMeasuring}, {Measured{Stop{kDisk}}, kIdle}}, kDisk},
  {"unless the worker is too large to keep", kNoFallback,
   {{kAnswer, kMeasuring}, {Measured{Stop{kMemory}, true}, kKilled, kKill}}, kMemory},
  {"a step's raised memory limit holds for it", kStandby,
   {{kAnswer, kMeasuring}, {Measured{{}, true}, kIdle}}, {}},
  {"a death while it is measured", kStandby,
   {{kAnswer, kMeasuring}, {WorkerDied{}, kKilled, kKill}, {Measured{}, kKilled}}, kDied},
};
// clang-format on

TEST(StepMachine, FollowsTheTable) {
  for (const Story& story : kStories) {
    StepState state{kRunning};
    for (const Turn& turn : story.turns) {
      SCOPED_TRACE(testing::Message() << story.name << ", turn " << &turn - story.turns.data());
      const Transition transition =
          next_transition(state, turn.event, story.fallbacks, sys::Instant{turn.at});
      state = transition.state;
      EXPECT_EQ(state.phase, turn.phase);
      EXPECT_EQ(transition.action, turn.action);
    }
    EXPECT_EQ(state.stop ? std::optional(state.stop->cause) : std::nullopt, story.cause)
        << story.name;
  }
}

TEST(StepMachine, NoNoticesPutOffAStop) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the cases must repeat.
  for (int round = 0; round < 2000; ++round) {
    const Fallbacks fallbacks{static_cast<StandbyState>(random() % 3), random() % 2 == 0};
    sys::Instant now;
    Transition transition = next_transition({kRunning}, kTimeIsUp, fallbacks, now);
    std::optional<sys::Instant> due;
    while (transition.state.phase != kKilled && transition.state.phase != kFrozen) {
      if (transition.call_again) due = transition.call_again;
      ASSERT_TRUE(due);
      StepEvent event =
          Heard{{static_cast<Notice>(random() % 9), static_cast<std::uint32_t>(random() % 3)}};
      if (random() % 3 == 0) {
        now = *std::exchange(due, {});
        event = TimePassed{};
      }
      transition = next_transition(transition.state, event, fallbacks, now);
      ASSERT_LE(now, sys::Instant{325ms});
    }
  }
}

}  // namespace
}  // namespace stepbox::host
