#pragma once

#include <string_view>

#include "host/session/explain.h"
#include "host/session/request.h"

// The words in which a command's failure is told to a model.
namespace stepbox::host {

// Gives the report its exit code, and its error if that is not 0. `answer` is the worker's.
void describe_command_end(std::string_view answer, const StepRequest& step, Report& report);

// Of a command that was stopped, from what describe_stop has made of it.
Error explain_command_stop(Draft draft, State state);

}  // namespace stepbox::host
