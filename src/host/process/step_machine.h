#pragma once

#include <optional>
#include <variant>

#include "host/process/stop.h"
#include "host/process/survival.h"
#include "sys/clock.h"

// Decides how a request to the worker ends. It makes no system call; the monitor does what it
// says. docs/internals/architecture.md has the diagram.
namespace stepbox::host {

enum class StepPhase {
  kIdle,  // No request is under way.
  kRunning,
  kSampling,   // A stop is decided, and the worker is asked for its line.
  kUnwinding,  // It is being interrupted, and may still answer.
  kFrozen,     // Its answer may lie unread while a tool holds the session's thread.
  kMeasuring,  // It has answered, and is measured once more.
  kKilled,
};

struct StepState {
  StepPhase phase = StepPhase::kIdle;
  std::optional<Stop> stop;
  // Of kSampling and kUnwinding.
  sys::Instant deadline;
};

namespace step_event {

// A limit is passed, or the host cancels.
struct StopWanted {
  Stop stop;
};
struct Heard {
  wire::Notice notice;
};
struct TimePassed {
  // Memory is so far over its limit that an interrupt cannot be waited for.
  bool memory_runs_away = false;
};
struct WorkerDied {};
// The step must end at once, and for this reason, whatever was decided before.
struct Aborted {
  Stop stop;
};
// The session's thread has stopped reading.
struct Collected {
  bool answered = false;
};
struct Measured {
  std::optional<Stop> passed;
  // The worker is over the session's own limit, so every later step would be stopped.
  bool too_large_to_keep = false;
};

}  // namespace step_event

using StepEvent = std::variant<step_event::StopWanted, step_event::Heard, step_event::TimePassed,
                               step_event::WorkerDied, step_event::Aborted, step_event::Collected,
                               step_event::Measured>;

// After kFreeze and kKill nothing more arrives from the worker, so the session's thread is woken.
enum class StepAction { kNone, kAskForLine, kInterrupt, kFreeze, kThaw, kKill };

struct Transition {
  StepState state;
  StepAction action = StepAction::kNone;
  // When TimePassed is next due.
  std::optional<sys::Instant> call_again;
};

// `fallbacks` matter only if the state or the event holds a stop, or a notice that makes one.
Transition next_transition(StepState state, const StepEvent& event, Fallbacks fallbacks,
                           sys::Instant now);

}  // namespace stepbox::host
