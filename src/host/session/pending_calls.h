#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "host/process/stop.h"
#include "host/session/late_calls.h"
#include "stepbox/report.h"
#include "sys/clock.h"
#include "wire/messages.h"

namespace stepbox::host {

// A call for the host to make. It must be answered, once, through Session::reply.
struct ToolRequest {
  std::uint64_t ticket = 0;
  std::string name;
  wire::Buffer arguments;
  // The session's thread must stay free, so the call belongs on another.
  bool detached = false;
};

struct ToolAnswer {
  wire::ToolOutcome outcome = wire::ToolOutcome::kReturned;
  wire::Buffer body;
  // For the step's record. Empty if the tool returned, even where the code gets an exception
  // because the value came too late.
  std::string error;
};

// "Class.method": a call on an exposed object, whose number is the first argument.
bool names_method(const std::string& name);

// Tracks the tool calls that are out. A call may outlive its step, as a background thread's does.
class PendingCalls {
 public:
  struct Settled {
    wire::ToolReply reply;
    wire::SharedBuffer body;
    bool in_this_step = false;
  };

  void begin_step();
  // The worker has gone, so late answers have nowhere to go.
  void forget_calls();

  std::uint64_t open(const wire::ToolCall& call, std::uint64_t size, std::optional<double> timeout);

  // Any thread.
  void answer(std::uint64_t ticket, ToolAnswer answer);

  // The calls that have been answered or have timed out since the last time.
  std::vector<Settled> collect();
  sys::Instant next_deadline() const;

  std::size_t open_calls() const { return open_.size(); }
  std::uint64_t open_bytes() const { return open_bytes_; }
  // The step was stopped during a call. This names the tool in `stop`.
  void give_up(Stop& stop);
  std::vector<Warning> take_warnings() { return late_.take_warnings(); }
  std::vector<ToolCall> take_records();

 private:
  struct Call {
    std::uint64_t id = 0;
    std::string name;
    std::uint64_t size = 0;
    sys::Instant start;
    std::optional<double> timeout;
    std::optional<std::size_t> record;

    sys::Instant deadline() const {
      return timeout ? start + sys::from_seconds(*timeout) : sys::kNever;
    }
  };

  struct Answered {
    std::uint64_t ticket = 0;
    ToolAnswer answer;
    sys::Instant at;
  };

  std::mutex mutex_;
  std::vector<Answered> answered_;

  std::uint64_t last_ticket_ = 0;
  std::map<std::uint64_t, Call> open_;
  std::uint64_t open_bytes_ = 0;
  std::vector<ToolCall> records_;
  // When the call of each record was settled.
  std::vector<sys::Instant> endings_;
  LateCalls late_;
};

}  // namespace stepbox::host
