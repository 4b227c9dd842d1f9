#pragma once

#include "wire/messages.h"

// The messages for a command: a program that the worker starts and waits for.
namespace stepbox::wire {

// From the host, twice before a Command, with the descriptors for its stdout and its stderr.
using OutputPipe = Bare<FrameType::kOutputPipe>;

// The body is a line for the shell, or else the arguments, each ended by a null.
struct Command {
  static constexpr auto kType = FrameType::kCommand;
  StepLimits limits;
  // From the workspace.
  std::string folder;
  // NAME=VALUE, over the variables that the session began with.
  std::vector<std::string> variables;

  auto fields() { return std::tie(limits, folder, variables); }
};

// The body of the Done that answers a Command.
struct CommandEnd {
  std::uint16_t wait_status = 0;
  // An errno, if it could not be started.
  std::uint8_t error = 0;
  bool is_folders_fault = false;
  // On what the sandbox refused to processes that then failed.
  std::vector<std::string> advice;

  auto fields() { return std::tie(wait_status, error, is_folders_fault, advice); }
};

}  // namespace stepbox::wire
