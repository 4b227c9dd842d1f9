#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "stepbox/files.h"

namespace stepbox {

// The installation or the machine cannot run sessions. Never caused by the code.
class SandboxError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What became of the session's variables.
enum class State { kKept, kRolledBack, kReset };

enum class Stream { kStdout, kStderr };

// One of the code's own stack frames.
struct StackFrame {
  // "<step 3>", or a path.
  std::string file;
  std::uint32_t line = 0;
  std::string function;
  // The line's text, without its indent. A long one is cut.
  std::string source;
};

// Why a step failed. All text is valid UTF-8.
struct Error {
  // syntax, exception, policy, int_size, timeout, memory, operations, disk, tool_calls, cancelled,
  // crash, or for a script or a command exit. Later releases may add kinds.
  std::string kind;
  // The exception's class name. Empty if the step was stopped from outside.
  std::string type;
  std::string message;
  // In the step that ran.
  std::optional<std::uint32_t> line;
  std::string traceback;
  // 1 the first time.
  std::uint32_t repeats = 1;
  // All of the above, written for a model.
  std::string text;
  // The same as `kind`, or finer. Later releases may add causes.
  std::string cause{};
  // The field of Limits that the code reached. Empty if none.
  std::string limit{};
  // Outermost first. Of a deep stack, the outermost and the innermost ones.
  std::vector<StackFrame> frames{};

  // For a host that words a stop in its own way.
  struct Parts {
    // Of a stop: `traceback` without the message at its end.
    std::string stack;
    // Of a stop: the clause of `message` that says why.
    std::string reason;
    // The lines of `text` after the traceback or the message, each after a newline.
    std::string remarks;
  } parts{};
};

struct ToolCall {
  enum class Ending { kAnswered, kTimedOut, kUnfinished };

  std::string name;
  double duration = 0;
  // Empty if the tool returned.
  std::string error;
  Ending ending = Ending::kAnswered;
};

// A connection that the code asked for, under a list of hosts.
struct ConnectionAttempt {
  // The name that was looked up, or else the address.
  std::string host;
  // Empty if the name was refused before any lookup.
  std::string address;
  // Zero if a lookup was refused that named none.
  std::uint16_t port = 0;
  // The policy let it through. The server may still have turned it down.
  bool allowed = false;
};

struct Usage {
  double wall_time = 0;
  double cpu_time = 0;
  std::uint64_t peak_memory = 0;
  std::optional<std::uint64_t> operations;
};

// One thing that a step displayed, in each form that it has. The code chose all of it.
struct Display {
  struct Form {
    std::string type;  // MIME.
    std::string content;
    // Otherwise the content is valid UTF-8.
    bool is_binary = false;
  };

  std::vector<Form> forms;
  // For a model. Empty if the picture, or the last value's own text, says it all.
  std::string text;
  // For a model, if the picture is too large for one or is no PNG.
  std::string small_png;
  // How many characters of standard_output came before it.
  std::uint64_t position = 0;
  bool is_last_value = false;

  // The content of that type, or null.
  const std::string* find(std::string_view type) const {
    for (const Form& form : forms) {
      if (form.type == type) return &form.content;
    }
    return nullptr;
  }

  // Null if it is no picture.
  const std::string* png() const {
    const std::string* own = find("image/png");
    return own != nullptr || small_png.empty() ? own : &small_png;
  }
};

// All that is known of a step but its value.
struct Report {
  std::string standard_output;
  std::string standard_error;
  bool is_final_answer = false;
  std::optional<Error> error;
  State state = State::kKept;
  std::vector<std::string> warnings;
  // PNG files.
  std::vector<std::string> images;
  std::vector<ToolCall> tool_calls;
  Usage usage;
  std::vector<Display> outputs{};
  // Of a script or a command: its exit status, or minus the signal that ended it. Empty for a step,
  // and for one of those that was stopped.
  std::optional<int> exit_code{};
  // What the step left changed in the workspace, sorted by path.
  std::vector<FileChange> files{};
  std::vector<ConnectionAttempt> connections{};

  bool ok() const { return !error; }
};

}  // namespace stepbox
