#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sys/clock.h"
#include "wire/notice.h"

namespace stepbox::host {

enum class Cause {
  kTimeout,
  kTotalTimeout,
  kCpuTime,
  kMemory,
  kAllocation,
  kDisk,
  kOperations,
  kWhileIterations,
  kToolCalls,
  kOutput,
  kCancelled,
  kDied,
  kBrokeProtocol,
  kUnsupervised,  // The host failed in watching the step. `detail` says how.
};

constexpr bool is_clock(Cause cause) {
  return cause == Cause::kTimeout || cause == Cause::kTotalTimeout;
}

// Why a step was ended from outside, and where it stood.
struct Stop {
  Cause cause = Cause::kDied;
  // Bytes, for the causes that count them.
  std::uint64_t amount = 0;
  std::string detail;
  std::optional<wire::Notice> position;
  bool computing = false;
  bool in_tool = false;
  // The call that it was in has ended since.
  bool tool_has_ended = false;
  sys::Instant at = sys::Clock::now();
  // The share of `amount` that is counted for pipes and sockets.
  std::uint64_t buffers = 0;
  // How long the step had a CPU, if it met a clock because it mostly waited for one.
  std::optional<sys::Duration> starved_after{};
};

}  // namespace stepbox::host
