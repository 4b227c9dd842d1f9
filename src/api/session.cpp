#include "stepbox/session.h"

#include "api/codec.h"
#include "api/options.h"
#include "api/session_driver.h"
#include "api/tool_calls.h"
#include "wire/cbor.h"

namespace stepbox {
namespace {

using api::guarded;
using api::SessionDriver;

Error refused_value(const wire::Malformed& fault) {
  return host::compose({.kind = "exception",
                        .type = "ValueError",
                        .message = std::string("the value was refused: ") + fault.what(),
                        .cause = "exception"});
}

Result make_result(host::Outcome outcome, const Limits& limits) {
  Result result{std::move(outcome.report), {}};
  if (outcome.value.empty()) return result;
  try {
    result.value = api::decode(outcome.value.view(), api::room_for_value(limits));
  } catch (const wire::Malformed& fault) {
    if (std::exchange(result.is_final_answer, false)) {
      result.error = refused_value(fault);
    } else {
      result.value =
          Opaque{"object", std::string("<a value that was refused: ") + fault.what() + ">"};
    }
  }
  return result;
}

// A request that is not a step. The caller holds a Turn.
wire::Buffer ask(SessionDriver& session, host::Request request) {
  host::Outcome outcome = guarded([&] {
    session.engine->start(++session.last_request, std::move(request));
    return session.await(session.engine->limits());
  });
  if (outcome.report.error) throw StepError(*outcome.report.error);
  return std::move(outcome.value);
}

template <class Action>
auto file_call(Action action) {
  try {
    return action();
  } catch (const host::FileError& fault) {
    throw std::filesystem::filesystem_error(fault.reason(), fault.path(), fault.code());
  }
}

}  // namespace

Session::Session(std::unique_ptr<SessionDriver> state) : state_(std::move(state)) {}

Session::Session(Session&& other) noexcept = default;

Session& Session::operator=(Session&& other) noexcept {
  Session taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

Session::~Session() {
  // A forked host has none of the helper threads that the state would wait for.
  if (state_ && state_->engine->pool().is_inherited()) std::ignore = state_.release();
}

SessionDriver& Session::state() const {
  if (!state_) throw std::invalid_argument("the session has been moved from");
  return *state_;
}

Result Session::run(std::string_view code, const StepLimits& limits, const std::stop_token& stop) {
  return perform({}, code, limits, stop);
}

Result Session::run(std::string_view code, StandardInput input, const StepLimits& limits,
                    const std::stop_token& stop) {
  return perform({.input = input.bytes}, code, limits, stop);
}

Result Session::exec(const Command& command, const StepLimits& limits,
                     const std::stop_token& stop) {
  const auto without_null = [](const std::string& text) {
    if (text.find('\0') == std::string::npos) return text;
    throw std::invalid_argument("a command cannot hold a null character");
  };
  std::string source;
  if (const auto* line = std::get_if<std::string>(&command.line)) {
    source = without_null(*line);
  } else {
    for (const std::string& word : std::get<1>(command.line)) source += without_null(word) + '\0';
    if (source.empty()) throw std::invalid_argument("a command needs at least a program's name");
  }
  host::StepRequest step{.command = host::CommandSetting{command.folder}};
  if (!command.input.empty()) step.input = std::string_view(command.input);
  for (const auto& [name, value] : command.env) {
    if (name.find('=') != std::string::npos) {
      throw std::invalid_argument("a command cannot have the variable " + Value(name).repr());
    }
    step.command->variables.push_back(std::string(name).append("=").append(value));
  }
  return perform(std::move(step), source, limits, stop);
}

Result Session::perform(host::StepRequest step, std::string_view code, const StepLimits& limits,
                        const std::stop_token& stop) {
  SessionDriver& session = state();
  host::Session& engine = *session.engine;
  const Limits in_force = api::overlay(engine.limits(), limits);
  const SessionDriver::Turn turn(session);
  return guarded([&] {
    const host::RequestId id = ++session.last_request;
    const std::stop_callback on_stop(stop, [&] { engine.cancel(id); });
    step.source = wire::share(wire::Buffer(code));
    step.limits = in_force;
    step.live_output = session.on_output != nullptr;
    engine.start(id, std::move(step));
    return make_result(session.await(in_force), in_force);
  });
}

void Session::set_variables(const Variables& variables) {
  host::NamedValues encoded;
  for (const auto& [name, value] : variables) {
    api::require_identifier("variable", name);
    if (name == "final_answer") {
      throw std::invalid_argument("final_answer cannot be a variable: it is how a step ends");
    }
    try {
      encoded[name] = wire::share(api::encode(value));
    } catch (const std::invalid_argument& fault) {
      throw std::invalid_argument("the variable '" + name + "' cannot be copied: " + fault.what());
    }
  }
  const SessionDriver::Turn turn(state());
  ask(state(), host::SetVariablesRequest{std::move(encoded)});
}

std::optional<Value> Session::get_variable(const std::string& name) {
  const SessionDriver::Turn turn(state());
  if (!api::is_identifier(name)) return std::nullopt;
  const wire::Buffer encoded = ask(state(), host::GetVariableRequest{name});
  if (encoded.empty()) return std::nullopt;
  try {
    return api::decode(encoded.view(), api::room_for_value(state().engine->limits()));
  } catch (const wire::Malformed& fault) {
    throw StepError(refused_value(fault));
  }
}

void Session::set_tools(Tools tools) {
  host::NamedValues descriptions;
  for (const auto& [name, tool] : tools) {
    api::require_identifier("tool", name);
    descriptions[name] = wire::share(api::describe_tool(tool));
  }
  auto shared = std::make_shared<const Tools>(std::move(tools));
  const SessionDriver::Turn turn(state());
  ask(state(), host::SetToolsRequest{std::move(descriptions)});
  state().tools = std::move(shared);
}

Session Session::fork() {
  const SessionDriver::Turn turn(state());
  auto forked = guarded([&] { return state().engine->fork(); });
  if (const auto* error = std::get_if<Error>(&forked)) throw StepError(*error);
  auto child = std::make_unique<SessionDriver>(std::get<0>(std::move(forked)), state().on_output);
  child->tools = state().tools;
  return Session(std::move(child));
}

void Session::write_file(const std::filesystem::path& path, std::string_view data) {
  file_call([&] { state().engine->write_file(path.native(), data); });
}

std::string Session::read_file(const std::filesystem::path& path) {
  return file_call([&] {
    const host::FileReader file = state().engine->open_file(path.native());
    std::string data(file.size(), '\0');
    data.resize(file.read(data));
    return data;
  });
}

std::vector<std::string> Session::list_files() {
  return file_call([&] { return state().engine->list_files(); });
}

void Session::cancel() { state().engine->cancel(state().last_request); }

void Session::reset() {
  const SessionDriver::Turn turn(state());
  guarded([&] { state().engine->reset(); });
}

void Session::close() {
  if (state_) state_->engine->close();
}

std::filesystem::path Session::workspace() const { return state().engine->workspace(); }

}  // namespace stepbox
