#include "api/options.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <sstream>

#include "host/session/text.h"

namespace stepbox::api {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxSpare = 256;
constexpr auto kLargest = std::numeric_limits<std::int64_t>::max();

[[noreturn]] void refuse_limit(const char* name, const std::string& rule, const Value& value) {
  throw std::invalid_argument(std::string("Limits.") + name + " must be " + rule + ", not " +
                              value.repr() + ". std::nullopt turns it off.");
}

void set(const char* name, std::optional<double>& seconds, const Override<double>& given) {
  given.apply_to(seconds);
  if (seconds && !(*seconds > 0)) refuse_limit(name, "above 0", *seconds);
  if (seconds && *seconds > static_cast<double>(kLargest)) seconds.reset();
}

void set(const char* name, std::optional<std::uint64_t>& count,
         const Override<std::uint64_t>& given, std::int64_t least) {
  given.apply_to(count);
  // Read as signed, or -1 would quietly mean no limit.
  if (count && static_cast<std::int64_t>(*count) < least) {
    refuse_limit(name, "at least " + std::to_string(least), static_cast<std::int64_t>(*count));
  }
}

bool has_null(std::string_view text) { return text.find('\0') != text.npos; }

fs::path absolute_path(const std::string& what, const fs::path& path) {
  if (path.empty() || has_null(path.native())) {
    throw std::invalid_argument(what + " takes paths, not " + Value(path.native()).repr());
  }
  return fs::absolute(path);
}

void make_absolute(const std::string& field, std::vector<std::string>& grants) {
  for (std::string& path : grants) {
    path = absolute_path(field, path);
    if (::access(path.c_str(), F_OK) != 0) {
      throw std::invalid_argument(field + " grants " + Value(path).repr() +
                                  ", which does not exist");
    }
  }
}

// Links stay as they are: a virtual environment is known by the path of its link.
fs::path find_interpreter(const fs::path& python) {
  if (python.empty()) return STEPBOX_BUILD_PYTHON;
  const char* search_path = python.has_parent_path() ? nullptr : std::getenv("PATH");
  std::istringstream folders(search_path == nullptr ? "" : search_path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (::access((folder / python).c_str(), X_OK) == 0) return fs::absolute(folder / python);
  }
  return absolute_path("python", python);
}

// Found as the library loads: the loader's path may be relative, and the host may change directory.
struct Installation {
  Installation() noexcept {
    Dl_info library{};
    if (::dladdr(this, &library) != 0) path = ::realpath(library.dli_fname, buffer.data());
  }

  std::array<char, PATH_MAX> buffer{};
  const char* path = nullptr;
};

const Installation& installation() noexcept {
  static const Installation found;
  return found;
}

[[maybe_unused]] const Installation& found_at_load = installation();

fs::path find_package(const fs::path& runtime) {
  const fs::path library = installation().path == nullptr ? "" : installation().path;
  fs::path package = runtime.empty() ? library.parent_path() / STEPBOX_RUNTIME_FOLDER / "stepbox"
                                     : absolute_path("runtime", runtime) / "stepbox";
  if (::access((package / "_keeper").c_str(), X_OK) != 0) {
    throw SandboxError("the worker's files are not in " + package.native() +
                       ". Install stepbox with `cmake --install`, or set PoolOptions::runtime.");
  }
  return package;
}

}  // namespace

Limits overlay(Limits limits, const StepLimits& step) {
  static_assert(sizeof(Limits) == 15 * sizeof limits.memory,
                "add the field here and to StepLimits, unless it is the session's own");
  set("timeout", limits.timeout, step.timeout);
  set("total_timeout", limits.total_timeout, step.total_timeout);
  set("cpu_time", limits.cpu_time, step.cpu_time);
  set("tool_timeout", limits.tool_timeout, step.tool_timeout);
  set("memory", limits.memory, step.memory, 1);
  set("disk", limits.disk, step.disk, 0);
  set("value_size", limits.value_size, step.value_size, 1);
  set("output", limits.output, step.output, 0);
  set("int_bits", limits.int_bits, step.int_bits, 1);
  set("operations", limits.operations, step.operations, 0);
  set("while_iterations", limits.while_iterations, step.while_iterations, 0);
  set("tool_calls", limits.tool_calls, step.tool_calls, 0);
  set("threads", limits.threads, step.threads, 1);
  set("processes", limits.processes, step.processes, 0);
  return limits;
}

host::PoolSettings pool_settings(PoolOptions options) {
  if (options.spare > kMaxSpare) {
    throw std::invalid_argument("spare must be from 0 to " + std::to_string(kMaxSpare));
  }
  for (const auto& [name, value] : options.policy.env) {
    if (name.empty() || name.find('=') != name.npos || has_null(name) || has_null(value)) {
      throw std::invalid_argument("Policy.env cannot hold the variable " + Value(name).repr());
    }
  }
  const fs::path package = find_package(options.runtime);
  options.preload.insert(options.preload.begin(), "stepbox._guest.plain_values");
  return {.keeper_program = package / "_keeper",
          .python = find_interpreter(options.python),
          .boot = {package / "_guest" / "boot.py"},
          .policy = std::move(options.policy),
          .preload = std::move(options.preload),
          .spare = options.spare};
}

host::SessionSettings session_settings(const SessionOptions& options) {
  host::SessionSettings settings{.limits = overlay(options.limits, {}),
                                 .policy = options.policy,
                                 .rollback = options.rollback,
                                 .rollback_scope = options.rollback_scope};
  make_absolute("Policy.read", settings.policy.read);
  make_absolute("Policy.write", settings.policy.write);
  if (options.workspace.empty()) return settings;
  settings.workspace = absolute_path("workspace", options.workspace);
  std::error_code fault;
  fs::create_directories(settings.workspace, fault);
  if (fault) {
    throw std::invalid_argument(Value(settings.workspace).repr() +
                                " cannot be the workspace: " + fault.message());
  }
  return settings;
}

bool is_identifier(std::string_view name) {
  const auto is_digit = [](char each) { return each >= '0' && each <= '9'; };
  const auto is_allowed = [&](char each) {
    const bool is_letter = (each >= 'a' && each <= 'z') || (each >= 'A' && each <= 'Z');
    return is_letter || is_digit(each) || each == '_' || static_cast<unsigned char>(each) > 0x7f;
  };
  return !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, is_allowed) &&
         host::valid_utf8(name) == name;
}

void require_identifier(const std::string& what, const std::string& name) {
  if (is_identifier(name)) return;
  throw std::invalid_argument(Value(name).repr(100) + " cannot name a " + what +
                              ": it is not a Python identifier");
}

}  // namespace stepbox::api
