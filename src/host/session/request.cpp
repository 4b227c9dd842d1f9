#include "host/session/request.h"

#include <stdexcept>

#include "host/session/text.h"
#include "wire/command_messages.h"
#include "wire/script_messages.h"

namespace stepbox::host {
namespace {

void validate_source(const wire::Buffer& source) {
  if (source.size() <= kMaxSourceSize) return;
  throw std::invalid_argument("the source has " + format_count(source.size()) +
                              " bytes, over the limit of " + format_size(kMaxSourceSize) +
                              " for a step. Pass data as variables or files.");
}

void validate_command(const StepRequest& step, bool has_processes) {
  const auto require = [](bool holds, const char* fault) {
    if (!holds) throw std::invalid_argument(fault);
  };
  require(has_processes, "a command needs Policy(shell=True), or Policy(processes=True)");
  require(!step.script, "a command cannot be a script too");
  const std::string_view source = step.source->view();
  require(source.ends_with('\0') || source.find('\0') == std::string_view::npos,
          "a command cannot hold a null character");
  require(step.command->folder.find('\0') == std::string::npos,
          "a command's folder cannot hold a null character");
  std::uint64_t size = step.command->folder.size();
  for (const std::string& variable : step.command->variables) {
    const std::size_t equals = variable.find('=');
    require(equals != 0 && equals != std::string::npos && variable.find('\0') == std::string::npos,
            "a command's variables need names, and cannot hold a null character");
    size += variable.size();
  }
  require(size <= kMaxSourceSize, "a command's variables are too large");
}

void validate_step(const StepRequest& step, bool has_processes) {
  if (step.command) validate_command(step, has_processes);
  validate_source(*step.source);
  const auto* input = std::get_if<std::string_view>(&step.input);
  if (input != nullptr && input->size() > step.limits.value_size.value_or(UINT64_MAX)) {
    throw std::invalid_argument("stdin has " + format_count(input->size()) +
                                " bytes, over the limit of " +
                                format_size(*step.limits.value_size) + " (Limits.value_size)");
  }
  if (!step.script) return;
  const std::string& name = step.script->name;
  if (name.find_first_not_of('.') == std::string::npos ||
      name.find_first_of({'/', '\0'}) != std::string::npos) {
    throw std::invalid_argument("a script's name must be that of a file, without a folder");
  }
  for (const std::string& argument : step.script->arguments) {
    if (argument.find('\0') == std::string::npos) continue;
    throw std::invalid_argument("a script's argument cannot hold a null character");
  }
}

struct RequestWriter {
  wire::FrameWriter& writer;
  wire::StepLimits limits;
  std::uint32_t step;
  const std::string& workspace;

  void operator()(const StepRequest& request) const {
    if (const auto& command = request.command) {
      writer.add(wire::Command{limits, command->folder, command->variables}, request.source);
    } else if (const auto& script = request.script) {
      writer.add(wire::Script{limits, step, workspace, script->name, script->arguments,
                              script->compile_only},
                 request.source);
    } else {
      writer.add(wire::Run{limits, step, request.dialect}, request.source);
    }
  }
  void operator()(const CheckRequest& request) const {
    writer.add(wire::Check{limits}, request.source);
  }
  void operator()(const SetVariablesRequest& request) const {
    add_named<wire::SetVariables>(request.values);
  }
  void operator()(const SetToolsRequest& request) const {
    add_named<wire::SetTools>(request.descriptions);
  }
  void operator()(const GetVariableRequest& request) const {
    writer.add(wire::GetVariable{limits, request.name});
  }
  void operator()(const CallRequest& request) const {
    writer.add(wire::Call{limits, request.function}, request.arguments);
  }

  template <class Message>
  void add_named(const NamedValues& values) const {
    Message message{limits, {}};
    std::vector<wire::SharedBuffer> bodies;
    for (const auto& [name, body] : values) {
      message.parts.push_back({name, body->size()});
      bodies.push_back(body);
    }
    writer.add(message, bodies);
  }
};

}  // namespace

Effect effect_of(const Request& request) {
  if (std::holds_alternative<StepRequest>(request)) return Effect::kChange;
  if (const auto* call = std::get_if<CallRequest>(&request)) return call->effect;
  const bool sets_up = std::holds_alternative<SetVariablesRequest>(request) ||
                       std::holds_alternative<SetToolsRequest>(request);
  return sets_up ? Effect::kSetup : Effect::kQuery;
}

const Limits& limits_of(const Request& request, const Limits& session_limits) {
  if (const auto* step = std::get_if<StepRequest>(&request)) return step->limits;
  if (const auto* call = std::get_if<CallRequest>(&request)) return call->limits;
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the session outlives its requests.
  return session_limits;
}

void validate(const Request& request, bool has_processes) {
  if (const auto* step = std::get_if<StepRequest>(&request)) validate_step(*step, has_processes);
  if (const auto* check = std::get_if<CheckRequest>(&request)) validate_source(*check->source);
}

void write_request(wire::FrameWriter& writer, const Request& request, const Limits& limits,
                   std::uint32_t step, const std::string& workspace) {
  const wire::StepLimits in_worker{limits.memory, limits.int_bits, limits.operations,
                                   limits.while_iterations, limits.value_size};
  std::visit(RequestWriter{writer, in_worker, step, workspace}, request);
}

}  // namespace stepbox::host
