#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>

#include "confine/syscalls.h"

// The host's end of the gate: system calls that wait for its verdict. A request holds register
// values alone, which the caller cannot change while it waits.
namespace stepbox::confine {

struct GateRequest {
  enum class Kind {
    kUnknown,
    kProcess,
    kThread,
    kSignal,
    kSession,
    kMetadata,
    kNewSocket,
    kSocket,
    kOpen
  };

  std::uint64_t id = 0;
  Kind kind = Kind::kUnknown;
  pid_t caller = 0;  // A thread id.
  int number = 0;
  std::array<std::uint64_t, 6> arguments{};

  bool is(Syscall call) const { return number == call.native(); }
};

// Never blocks. Empty if no call is waiting.
std::optional<GateRequest> receive_request(int listener);

// Lets the call go on. Never for one that is safe only by what a pointer leads to, since another
// thread can change that. False if the caller has gone or was interrupted, and may ask again.
bool allow_request(int listener, const GateRequest& request);
// The call is not made. It fails with `error`, or returns 0 if that is 0.
void answer_request(int listener, const GateRequest& request, int error);

// As if the waiting caller had called dup3 on our descriptor `ours`. False, with errno set, if not.
bool replace_descriptor(int listener, const GateRequest& request, int theirs, int ours,
                        bool closes_on_exec);

// The call is not made, and returns a copy of our descriptor, or else fails.
void answer_with_descriptor(int listener, const GateRequest& request, int ours,
                            bool closes_on_exec);

// While this holds, the caller's id has not passed to another thread.
bool is_still_waiting(int listener, const GateRequest& request);

}  // namespace stepbox::confine
