#include "api/tool_calls.h"

#include <cxxabi.h>

#include <system_error>

#include "api/codec.h"
#include "api/options.h"
#include "host/session/text.h"
#include "wire/cbor.h"

namespace stepbox::api {
namespace {

constexpr std::size_t kMaxMessage = 50'000;

Arguments read_arguments(const wire::Buffer& encoded, std::uint64_t max_size) {
  try {
    const Value call = decode(encoded.view(), max_size);
    return {call.at(0).items(), call.at(1).as<std::map<std::string, Value>>()};
  } catch (const wire::Malformed& fault) {
    throw PythonError("TypeError", std::string("an argument was refused: ") + fault.what());
  }
}

wire::Buffer write_result(const Value& value) {
  try {
    return encode(value);
  } catch (const std::invalid_argument& fault) {
    throw PythonError("TypeError",
                      std::string("the tool's result cannot be copied: ") + fault.what());
  }
}

// What python/stepbox/_guest/tools/exceptions.py rebuilds.
host::ToolAnswer raised(const PythonError& error) {
  const std::string type = is_identifier(error.type()) ? error.type() : "RuntimeError";
  const std::string message =
      host::valid_utf8(std::string_view(error.what()).substr(0, kMaxMessage));
  const Value lineage = Value::list({Value::tuple({"builtins", type})});
  const Value description = Value::dict({{"name", type},
                                         {"lineage", lineage},
                                         {"message", message},
                                         {"args", Value::tuple({message})},
                                         {"fields", Value::dict({})},
                                         {"members", Value::list({})}});
  return {wire::ToolOutcome::kRaised, encode(description), type + ": " + message};
}

}  // namespace

// What python/stepbox/_guest/tools/stubs.py makes a function from.
wire::Buffer describe_tool(const Tool& tool) {
  constexpr int kPositionalOrKeyword = 1;
  Value::Entries description{{"doc", tool.doc().empty() ? Value() : tool.doc()},
                             {"is_async", false}};
  Value::Items parameters;
  for (const std::string& name : tool.parameters()) {
    require_identifier("parameter", name);
    const bool has_default = parameters.size() >= tool.required_parameters();
    parameters.push_back(
        Value::tuple({name, kPositionalOrKeyword, has_default ? "None" : nullptr, nullptr}));
  }
  if (!parameters.empty()) {
    description.emplace_back("parameters", Value::list(std::move(parameters)));
    description.emplace_back("returns", nullptr);
  }
  return encode(Value::dict(std::move(description)));
}

PythonError current_error() {
  try {
    throw;
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is being cancelled, which must not be swallowed.
  } catch (const PythonError& error) {
    return error;
  } catch (const std::invalid_argument& error) {
    return {"ValueError", error.what()};
  } catch (const std::domain_error& error) {
    return {"ValueError", error.what()};
  } catch (const std::out_of_range& error) {
    return {"IndexError", error.what()};
  } catch (const std::overflow_error& error) {
    return {"OverflowError", error.what()};
  } catch (const std::system_error& error) {
    return {"OSError", error.what()};
  } catch (const std::exception& error) {
    return {"RuntimeError", error.what()};
  } catch (...) {
    return {"RuntimeError", "the host threw something that is not a std::exception"};
  }
}

host::ToolAnswer call_tool(const Tool& tool, const host::ToolRequest& request,
                           std::uint64_t max_size) {
  try {
    return {.body = write_result(tool(read_arguments(request.arguments, max_size)))};
  } catch (...) {
    return raised(current_error());
  }
}

host::ToolAnswer failed_call(const std::string& reason) {
  return {wire::ToolOutcome::kFailed, wire::Buffer(reason), "RuntimeError: " + reason};
}

}  // namespace stepbox::api
