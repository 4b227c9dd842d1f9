#pragma once

#include <string>
#include <string_view>

#include "wire/command_messages.h"
#include "worker/step/session.h"

// Commands, which see nothing of what steps have done to the worker's folder and environment.
namespace stepbox::worker {

// Before the first step. `refusals` is the file in which the shim reports those of children.
void note_start_for_commands(const std::string& workspace, const std::string& refusals);

Reply run_command(Session& session, const wire::Command& command, std::string_view source);

}  // namespace stepbox::worker
