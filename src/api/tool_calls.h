#pragma once

#include <cstdint>
#include <string>

#include "host/session/pending_calls.h"
#include "stepbox/tool.h"

// The host's side of what python/stepbox/_guest/tools/registry.py does in the worker.
namespace stepbox::api {

wire::Buffer describe_tool(const Tool& tool);

// Whatever the tool throws becomes an exception in the code.
host::ToolAnswer call_tool(const Tool& tool, const host::ToolRequest& request,
                           std::uint64_t max_size);

host::ToolAnswer failed_call(const std::string& reason);

// The nearest Python exception to the one that is being handled.
PythonError current_error();

}  // namespace stepbox::api
