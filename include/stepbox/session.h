#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "stepbox/checkpoint.h"
#include "stepbox/export.h"
#include "stepbox/policy.h"
#include "stepbox/result.h"
#include "stepbox/step_limits.h"
#include "stepbox/tool.h"
#include "stepbox/value.h"

namespace stepbox {

namespace api {
class SessionDriver;
}
namespace host {
struct StepRequest;
}

using Variables = std::map<std::string, Value>;

struct SessionOptions {
  Tools tools{};
  Variables variables{};
  Limits limits{};
  SessionPolicy policy{};
  // Made if it is missing, and never removed. If empty, the session has a temporary one.
  std::filesystem::path workspace{};
  bool rollback = true;
  // Gets UTF-8 text as the code prints it, on the thread that called run().
  std::function<void(Stream, std::string_view)> on_output{};
  // Which files come back when a step is rolled back.
  RollbackScope rollback_scope = RollbackScope::kOpenFiles;
};

// What one step reads from descriptor 0.
struct StandardInput {
  explicit StandardInput(std::string_view bytes) : bytes(bytes) {}

  std::string_view bytes;
};

// For Session::exec.
struct Command {
  // A line for the shell, or a program and its arguments.
  std::variant<std::string, std::vector<std::string>> line;
  std::string input{};
  // From the workspace.
  std::filesystem::path folder{};
  // Over the variables that the session began with.
  std::map<std::string, std::string> env{};
};

// A Python namespace in a confined worker, from Pool::session. Any thread may use it, and calls
// take turns.
//
// Nothing that the code does makes run() throw. The caller's mistakes are std::invalid_argument,
// and a machine or installation that cannot run sessions is a SandboxError.
class STEPBOX_API Session {
 public:
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  // Closes the session, then waits for any tool that is still running on a helper thread.
  ~Session();

  // Runs one step. A request on `stop` cancels it, even one that was made before it began.
  Result run(std::string_view code, const StepLimits& limits = {},
             const std::stop_token& stop = {});
  Result run(std::string_view code, StandardInput input, const StepLimits& limits = {},
             const std::stop_token& stop = {});

  // Runs a command, as a step that touches no variable. It needs PoolPolicy::shell or processes.
  Result exec(const Command& command, const StepLimits& limits = {},
              const std::stop_token& stop = {});

  // These four run under the session's limits, and throw StepError if they fail.
  void set_variables(const Variables& variables);
  std::optional<Value> get_variable(const std::string& name);
  // Replaces all tools.
  void set_tools(Tools tools);
  // A second session with a copy of the variables. The two share workspace, tools and trust.
  Session fork();

  // Of the memory, the threads and the whole workspace. One more than Limits::checkpoints is
  // std::invalid_argument.
  [[nodiscard]] Checkpoint checkpoint();
  // Makes this session as it was then, with the tools that it had. Returns the warnings for what
  // could not come back, which the next result has too. Both throw StepError if they fail.
  std::vector<std::string> restore(const Checkpoint& checkpoint);

  // These three take no turn, so a tool may use them, and never leave the workspace. They throw
  // std::invalid_argument for a path that is absolute or has "..", and
  // std::filesystem::filesystem_error for all else.
  void write_file(const std::filesystem::path& path, std::string_view data);
  std::string read_file(const std::filesystem::path& path);
  // The regular files, sorted, without caches.
  std::vector<std::string> list_files();

  // Stops the step that is running, if any. It does not wait for its turn.
  void cancel();
  // Starts again with only the host's variables and tools. The workspace keeps its files.
  void reset();
  // Ends the session's processes, and any step that is running. It does not wait for its turn.
  void close();

  std::filesystem::path workspace() const;

 private:
  friend class Pool;
  explicit Session(std::unique_ptr<api::SessionDriver> state);
  api::SessionDriver& state() const;
  Result perform(host::StepRequest step, std::string_view code, const StepLimits& limits,
                 const std::stop_token& stop);

  std::unique_ptr<api::SessionDriver> state_;
};

}  // namespace stepbox
