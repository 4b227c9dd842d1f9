#pragma once

#include <optional>
#include <string>

#include "host/process/stop.h"
#include "host/session/history.h"
#include "stepbox/limits.h"
#include "stepbox/report.h"
#include "wire/messages.h"

// The words in which failures are told to a model.
namespace stepbox::host {

// An error whose `text` is not written yet, with the rest of what goes into it.
struct Draft {
  Error error;
  std::string advice;
  bool ran = true;
  // A rollback brings threads of the code's own back.
  bool restores_threads = false;
  // Which files a rollback has put back. Empty if none.
  std::string restored_files{};
};

Draft describe_failure(const wire::Failure& failure);

// For Cause::kDied, `stop.detail` is from describe_death. With `in_tool`, it names the tool.
Draft describe_stop(const Stop& stop, const Limits& limits, const History& history);

// "was killed by SIGKILL", from the worker's last notice or its wait status.
std::string describe_death(const std::optional<wire::Notice>& notice, std::optional<int> status);

// For a step that was not run because the session had lost its variables.
Draft describe_loss(const std::string& reason);

// The line of the current step at which the worker stood.
std::optional<std::uint32_t> step_line(const wire::Notice& position, std::uint32_t step);

// These two write all of Error::text: the traceback or else the message, and then the remarks.
Error compose(Error error, bool shows_traceback = true);
void add_remark(Error& error, const std::string& remark);

// Of a step: what happened, where, what became of the variables, and what to do instead.
Error explain(Draft draft, State state, History::Repetition repetition);

// Of a script, or what else `noun` says, that ended with an `exit_code` other than 0.
Error explain_exit(int exit_code, const std::optional<wire::Failure>& uncaught,
                   const std::string& noun = "script");

Error fork_refusal(const std::string& reason);
Error checkpoint_failure(const std::string& reason);
Error restore_failure(const std::string& reason);

}  // namespace stepbox::host
