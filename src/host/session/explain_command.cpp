#include "host/session/explain_command.h"

#include <sys/wait.h>

#include <algorithm>
#include <system_error>

#include "host/session/text.h"
#include "wire/command_messages.h"

namespace stepbox::host {
namespace {

constexpr std::size_t kLongestCommandEnd = std::size_t{64} << 10;
constexpr std::size_t kMostAdvice = 3;
constexpr std::size_t kLongestNameShown = 200;
// As a shell has them.
constexpr int kNotFound = 127;
constexpr int kNotRunnable = 126;

// The code can forge any answer, so one that makes no sense is only a failure.
wire::CommandEnd read_command_end(std::string_view answer) {
  try {
    if (answer.size() <= kLongestCommandEnd) return wire::read_record<wire::CommandEnd>(answer);
  } catch (const wire::Malformed&) {
    return {.error = EPROTO};
  }
  return {.error = EPROTO};
}

const char* exception_for(int error) {
  if (error == ENOENT) return "FileNotFoundError";
  if (error == ENOTDIR) return "NotADirectoryError";
  if (error == EAGAIN) return "BlockingIOError";
  return error == EACCES || error == EPERM ? "PermissionError" : "OSError";
}

Error not_started(const wire::CommandEnd& end, const StepRequest& step) {
  const std::string_view source = step.source->view();
  const std::string_view name = end.is_folders_fault     ? std::string_view(step.command->folder)
                                : source.ends_with('\0') ? source.substr(0, source.find('\0'))
                                                         : "the shell";
  return compose({.kind = "exit",
                  .type = exception_for(end.error),
                  .message = std::string("The command could not ") +
                             (end.is_folders_fault ? "enter " : "start ") +
                             valid_utf8(name.substr(0, kLongestNameShown)) + ": " +
                             std::generic_category().message(end.error) + ".",
                  .cause = "not_started"});
}

}  // namespace

void describe_command_end(std::string_view answer, const StepRequest& step, Report& report) {
  const wire::CommandEnd end = read_command_end(answer);
  const int status = end.wait_status;
  if (end.error != 0) {
    report.exit_code = end.error == ENOENT && !end.is_folders_fault ? kNotFound : kNotRunnable;
    report.error = not_started(end, step);
  } else {
    report.exit_code = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    if (report.exit_code == 0) return;
    report.error = explain_exit(*report.exit_code, std::nullopt, "command");
  }
  for (std::size_t i = 0; i < std::min(end.advice.size(), kMostAdvice); ++i) {
    add_remark(*report.error, valid_utf8(end.advice[i]));
  }
}

Error explain_command_stop(Draft draft, State state) {
  const std::string& cause = draft.error.cause;
  const bool is_clock = cause == "timeout" || cause == "total_timeout";
  const bool is_crash = draft.error.kind == "crash";
  draft.error.message = "The command was stopped: " + draft.error.parts.reason + ".";
  if (is_clock) {
    draft.advice =
        "Start a server or another long job in the background, with its output in a "
        "file: `command > log 2>&1 &`.";
  } else if (is_crash || draft.error.kind == "memory" || cause == "cpu_time") {
    draft.advice.clear();
  }
  // Only a reset changes the variables.
  if (state == State::kReset) return explain(std::move(draft), state, {});
  Error error = compose(std::move(draft.error), false);
  add_remark(error, draft.restored_files.empty() ? "What it has written to files is not undone."
                                                 : draft.restored_files);
  add_remark(error, draft.advice);
  return error;
}

}  // namespace stepbox::host
