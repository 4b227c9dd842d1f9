#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "host/process/warning.h"
#include "stepbox/limits.h"
#include "stepbox/policy.h"
#include "stepbox/report.h"
#include "wire/frame.h"
#include "wire/terms.h"

// What a front asks of a session, and what comes of it.
namespace stepbox::host {

using NamedValues = std::map<std::string, wire::SharedBuffer>;

struct SessionSettings {
  Limits limits;
  SessionPolicy policy;
  // An absolute path. Empty for a private one.
  std::string workspace;
  bool rollback = true;
  RollbackScope rollback_scope = RollbackScope::kOpenFiles;
  // How many sessions work at once. Native thread pools get that share of the cores.
  std::uint64_t jobs = 1;
};

// The front numbers a session's requests, upwards from 1.
using RequestId = std::uint64_t;

// The source is a file in the workspace, and runs as `python NAME ARGUMENTS` does. That ends the
// worker, so the session is afterwards as it was before.
struct Script {
  std::string name = "main.py";
  std::vector<std::string> arguments;
  // Runs nothing. The worker and its forks keep the code for later scripts with the same source.
  bool compile_only = false;
};

// The source is a line for the shell, or else a program's arguments, each ended by a null.
struct CommandSetting {
  // From the workspace.
  std::string folder;
  // NAME=VALUE.
  std::vector<std::string> variables;
};

// None; bytes, which need last only until Session::start returns; or a descriptor to read from.
using StandardInput = std::variant<std::monostate, std::string_view, int>;

// Other ways to apply two limits, for a program whose result is graded.
struct Enforcement {
  // A stream that passes Limits.output stops the code, instead of being cut.
  bool stops_at_output_limit = false;
  // Limits.timeout leaves out the time in which the code waited for a CPU.
  bool excludes_cpu_wait = false;
};

struct StepRequest {
  wire::SharedBuffer source;
  Limits limits;
  wire::Dialect dialect;
  bool live_output = false;
  bool live_displays = false;
  // No step follows, so no checkpoint is taken.
  bool is_last = false;
  StandardInput input;
  std::optional<Script> script;
  Enforcement enforcement;
  std::optional<CommandSetting> command{};

  bool runs_script() const { return script && !script->compile_only; }
};

struct CheckRequest {
  wire::SharedBuffer source;
};

struct SetVariablesRequest {
  NamedValues values;
};

struct SetToolsRequest {
  NamedValues descriptions;
};

struct GetVariableRequest {
  std::string name;
};

// What a request does to the worker's state.
enum class Effect {
  kQuery,   // Nothing.
  kChange,  // It changes it as a step does, so a reset loses the change.
  kSetup,   // It changes it, and is made again in each new worker.
};

// A call of a function in the worker that is no step: it has no number, and cannot call tools.
struct CallRequest {
  // "module.name".
  std::string function;
  // The encoded tuple.
  wire::SharedBuffer arguments;
  Limits limits;
  Effect effect = Effect::kQuery;
  // For Effect::kSetup: a later call with the same key is made again in this one's place.
  std::string key;
  Enforcement enforcement;
  // The descriptor of a file that the function may take. It need last only until Session::start
  // returns, and is not sent to a new worker.
  std::optional<int> file{};
};

using Request = std::variant<StepRequest, CheckRequest, SetVariablesRequest, SetToolsRequest,
                             GetVariableRequest, CallRequest>;

struct Outcome {
  Report report;
  // Encoded. Empty if there is none.
  wire::Buffer value;
  // The number of the session's latest step, as tracebacks give it.
  std::uint32_t step = 0;
  // The handles that the code let go of.
  std::vector<std::uint64_t> released_handles;
  std::vector<wire::Finding> findings;
  // `report.warnings` has their texts.
  std::vector<Warning> warnings;
};

struct StepProgress {
  Usage usage;
  std::uint64_t memory = 0;
  std::optional<std::uint32_t> line;
};

Effect effect_of(const Request& request);

const Limits& limits_of(const Request& request, const Limits& session_limits);

// Throws invalid_argument for a request that no worker should be sent.
void validate(const Request& request, bool has_processes);

// `limits` are those in force. `step` is the number that a step gets.
void write_request(wire::FrameWriter& writer, const Request& request, const Limits& limits,
                   std::uint32_t step, const std::string& workspace);

}  // namespace stepbox::host
