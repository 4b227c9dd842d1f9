#pragma once

#include "wire/messages.h"

// The messages for a request's standard streams, and for scripts.
namespace stepbox::wire {

// From the host, before a Run or a Script, with the descriptor of the standard input. Before a
// Call, with that of a file for its function.
using Input = Bare<FrameType::kInput>;

// The worker wants an empty PrintBuffer.
using BufferRequest = Bare<FrameType::kBufferRequest>;

// If `is_lent`, it comes with the buffer's descriptor.
struct BufferReply {
  static constexpr auto kType = FrameType::kBufferReply;
  bool is_lent = false;

  auto fields() { return std::tie(is_lent); }
};

// The body is the file's bytes. Unless `compile_only`, the worker does not outlive the request: it
// dies, or sends Exit and Done and waits to be killed.
struct Script {
  static constexpr auto kType = FrameType::kScript;
  StepLimits limits;
  std::uint32_t step = 0;
  std::string folder;
  std::string name;
  std::vector<std::string> arguments;
  bool compile_only = false;

  auto fields() { return std::tie(limits, step, folder, name, arguments, compile_only); }
};

// The exception that ended a script's main thread. Other threads and exit handlers may follow.
struct Uncaught {
  static constexpr auto kType = FrameType::kUncaught;
  Failure failure;

  auto fields() { return std::tie(failure); }
};

struct Exit {
  static constexpr auto kType = FrameType::kExit;
  std::uint8_t code = 0;

  auto fields() { return std::tie(code); }
};

}  // namespace stepbox::wire
