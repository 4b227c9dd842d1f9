#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "bindings/records.h"
#include "values/python.h"

namespace nb = nanobind;

namespace stepbox::bindings {
namespace {

using Names = std::vector<std::string>;

template <class Visit>
void for_each_limit(Limits& limits, Visit visit) {
  visit("timeout", limits.timeout);
  visit("total_timeout", limits.total_timeout);
  visit("cpu_time", limits.cpu_time);
  visit("tool_timeout", limits.tool_timeout);
  visit("memory", limits.memory);
  visit("disk", limits.disk);
  visit("value_size", limits.value_size);
  visit("output", limits.output);
  visit("int_bits", limits.int_bits);
  visit("operations", limits.operations);
  visit("while_iterations", limits.while_iterations);
  visit("tool_calls", limits.tool_calls);
  visit("threads", limits.threads);
  visit("processes", limits.processes);
  visit("checkpoints", limits.checkpoints);
}

// `name` is a literal. Python finds an interned one several times faster. The GIL guards the table.
nb::object attribute(nb::handle record, const char* name) {
  static auto& interned = *new std::map<const char*, PyObject*>();
  PyObject*& key = interned[name];
  if (key == nullptr) key = py::Ref::own(PyUnicode_InternFromString(name)).release();
  return record.attr(key);
}

template <class T>
T field(nb::handle record, const char* name) {
  return nb::cast<T>(attribute(record, name));
}

// A path or an environment's string, as the kernel wants it.
std::string os_string(nb::handle text) {
  return std::string(py::bytes_view(py::Ref::own(PyUnicode_EncodeFSDefault(text.ptr())).get()));
}

Names os_strings(nb::handle texts) {
  Names strings;
  for (const nb::handle text : texts) strings.push_back(os_string(text));
  return strings;
}

wire::SharedBuffer source_of(nb::handle request) {
  const auto source = field<nb::bytes>(request, "source");
  return wire::share(wire::Buffer({source.c_str(), source.size()}));
}

wire::SharedBuffer take(nb::handle encoded) {
  return wire::share(std::move(nb::cast<wire::Buffer&>(encoded)));
}

host::NamedValues take_all(const nb::dict& encoded) {
  host::NamedValues values;
  for (const auto& [name, value] : encoded) values[nb::cast<std::string>(name)] = take(value);
  return values;
}

wire::Dialect dialect_from(nb::handle dialect) {
  if (dialect.is_none()) return {};
  return {field<bool>(dialect, "statement_values"), field<Names>(dialect, "protected_names"),
          field<std::optional<Names>>(dialect, "imports"), field<bool>(dialect, "notebook")};
}

host::StandardInput input_from(nb::handle input) {
  if (input.is_none()) return {};
  if (!PyBytes_Check(input.ptr())) return nb::cast<int>(input.attr("fileno")());
  const auto bytes = nb::borrow<nb::bytes>(input);
  return std::string_view(bytes.c_str(), bytes.size());
}

std::optional<host::Script> script_from(nb::handle script) {
  if (script.is_none()) return std::nullopt;
  return host::Script{os_string(script.attr("name")), os_strings(script.attr("args")),
                      field<bool>(script, "compile_only")};
}

std::optional<host::CommandSetting> command_from(nb::handle command) {
  if (command.is_none()) return std::nullopt;
  const auto bytes_at = [&](const char* name) {
    const auto bytes = field<nb::bytes>(command, name);
    return std::string(bytes.c_str(), bytes.size());
  };
  host::CommandSetting converted{bytes_at("folder")};
  const std::string variables = bytes_at("variables");
  for (std::size_t start = 0; start < variables.size();) {
    start += converted.variables.emplace_back(&variables[start]).size() + 1;
  }
  return converted;
}

host::Enforcement enforcement_from(nb::handle request) {
  return {field<bool>(request, "stops_at_output_limit"), field<bool>(request, "excludes_cpu_wait")};
}

host::CallRequest call_from(nb::handle request, LimitsReader& limits) {
  const auto effect = field<std::string>(request, "effect");
  const nb::object file = attribute(request, "file");
  return {field<std::string>(request, "function"),
          take(attribute(request, "arguments")),
          limits.read(attribute(request, "limits")),
          effect == "query"   ? host::Effect::kQuery
          : effect == "setup" ? host::Effect::kSetup
                              : host::Effect::kChange,
          field<std::string>(request, "key"),
          enforcement_from(request),
          file.is_none() ? std::nullopt : std::optional(nb::cast<int>(file.attr("fileno")()))};
}

}  // namespace

const Limits& LimitsReader::read(nb::handle limits) {
  if (last_.is(limits)) return converted_;
  last_.reset();
  for_each_limit(converted_,
                 [&]<class T>(const char* name, T& limit) { limit = field<T>(limits, name); });
  last_ = nb::borrow(limits);
  return converted_;
}

nb::dict to_python(Limits limits) {
  nb::dict fields;
  for_each_limit(limits, [&](const char* name, const auto& limit) { fields[name] = limit; });
  return fields;
}

host::Request request_from(nb::handle request, LimitsReader& limits) {
  const std::string_view kind = Py_TYPE(request.ptr())->tp_name;
  if (kind == "StepRequest") {
    return host::StepRequest{.source = source_of(request),
                             .limits = limits.read(attribute(request, "limits")),
                             .dialect = dialect_from(attribute(request, "dialect")),
                             .live_output = field<bool>(request, "live_output"),
                             .live_displays = field<bool>(request, "live_displays"),
                             .is_last = field<bool>(request, "is_last"),
                             .input = input_from(attribute(request, "stdin")),
                             .script = script_from(attribute(request, "script")),
                             .enforcement = enforcement_from(request),
                             .command = command_from(attribute(request, "command"))};
  }
  if (kind == "CheckRequest") return host::CheckRequest{source_of(request)};
  if (kind == "SetVariablesRequest") {
    return host::SetVariablesRequest{take_all(field<nb::dict>(request, "values"))};
  }
  if (kind == "SetToolsRequest") {
    return host::SetToolsRequest{take_all(field<nb::dict>(request, "descriptions"))};
  }
  if (kind == "GetVariableRequest") {
    return host::GetVariableRequest{field<std::string>(request, "name")};
  }
  if (kind == "CallRequest") return call_from(request, limits);
  throw nb::type_error("that is no request");
}

host::SessionSettings session_settings_from(nb::handle settings, LimitsReader& limits) {
  const nb::object policy = settings.attr("policy");
  const nb::object workspace = settings.attr("workspace");
  const bool covers_all = settings.attr("rollback").equal(nb::str("all"));
  return {.limits = limits.read(settings.attr("limits")),
          .policy = {.read = os_strings(policy.attr("read")),
                     .write = os_strings(policy.attr("write")),
                     .imports = field<std::optional<Names>>(policy, "imports"),
                     .allow = field<std::optional<Names>>(policy, "allow"),
                     .deny = field<Names>(policy, "deny")},
          .workspace = workspace.is_none() ? "" : os_string(workspace),
          .rollback = covers_all || field<bool>(settings, "rollback"),
          .rollback_scope = covers_all ? RollbackScope::kAll : RollbackScope::kOpenFiles,
          .jobs = field<std::uint64_t>(settings, "jobs")};
}

host::PoolSettings pool_settings_from(nb::handle settings) {
  const nb::object policy = settings.attr("policy");
  const auto confinement = field<std::string>(policy, "confinement");
  const bool has_hosts = nb::isinstance<nb::tuple>(policy.attr("network"));
  host::PoolSettings converted{
      .keeper_program = os_string(settings.attr("keeper")),
      .python = os_string(settings.attr("python")),
      .boot = os_strings(settings.attr("boot")),
      .policy = {.confinement = confinement == "off"           ? Confinement::kOff
                                : confinement == "best_effort" ? Confinement::kBestEffort
                                                               : Confinement::kRequired,
                 .network = !has_hosts && field<bool>(policy, "network"),
                 .processes = field<bool>(policy, "processes"),
                 .hosts = has_hosts ? field<Names>(policy, "network") : Names(),
                 .shell = field<bool>(policy, "shell")},
      .preload = field<Names>(settings, "preload"),
      .spare = field<std::size_t>(settings, "spare"),
      .idle_expiry = field<std::optional<double>>(settings, "idle_expiry")};
  const auto env = field<nb::dict>(policy, "env");
  for (const auto& [name, value] : env) converted.policy.env[os_string(name)] = os_string(value);
  return converted;
}

}  // namespace stepbox::bindings
