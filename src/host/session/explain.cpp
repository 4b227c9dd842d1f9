#include "host/session/explain.h"

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <span>

#include "host/session/text.h"

namespace stepbox::host {
namespace {

constexpr std::uint64_t kBareInterpreter = std::uint64_t{4} << 20;

std::span<const wire::NoticeFrame> frames_of(const wire::Notice& position) {
  return std::span(position.frames).first(std::min(position.frame_count, wire::Notice::kMaxFrames));
}

StackFrame frame_of(const wire::NoticeFrame& frame, const History& history) {
  const std::string_view name(frame.function.data(),
                              ::strnlen(frame.function.data(), frame.function.size()));
  const std::string_view line = source_line(history.source(frame.step), frame.line);
  return {history.filename(frame.step), frame.line, valid_utf8(name),
          valid_utf8(line.substr(0, wire::kMaxFrameText))};
}

std::string entry_for(const wire::NoticeFrame& sample, const History& history) {
  const StackFrame frame = frame_of(sample, history);
  return "  File \"" + frame.file + "\", line " + std::to_string(frame.line) + ", in " +
         frame.function + "\n" + (frame.source.empty() ? "" : "    " + frame.source + "\n");
}

std::string other_threads_of(const wire::Notice& position, const History& history) {
  std::string text;
  for (const auto& frame : std::span(position.frames).subspan(frames_of(position).size())) {
    if (frame.step == 0) break;
    const std::string entry = entry_for(frame, history);
    if (text.find(entry) == std::string::npos) text += entry;
  }
  return text.empty() ? text : "Meanwhile, other threads were at:\n" + text;
}

std::string traceback_of(const wire::Notice& position, const History& history) {
  const auto frames = frames_of(position);
  if (frames.empty()) return {};
  std::string text = "Traceback (most recent call last):\n";
  std::string previous;
  std::uint64_t repeats = 0;
  const auto end_repeats = [&] {
    if (repeats > 0)
      text += "  [Previous line repeated " + format_count(repeats) + " more times]\n";
    repeats = 0;
  };
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    std::string entry = entry_for(*frame, history);
    if (entry == previous) {
      ++repeats;
      continue;
    }
    end_repeats();
    text += entry;
    previous = std::move(entry);
    if (frame == frames.rbegin() && position.depth > frames.size()) {
      text += "  [" + format_count(position.depth - frames.size()) + " more frames]\n";
    }
  }
  end_repeats();
  return text;
}

struct Facts {
  Cause of;
  const char* kind;
  const char* cause;
  const char* limit = "";
};

constexpr auto kFacts = std::to_array<Facts>({
    {Cause::kTimeout, "timeout", "timeout", "timeout"},
    {Cause::kTotalTimeout, "timeout", "total_timeout", "total_timeout"},
    {Cause::kCpuTime, "timeout", "cpu_time", "cpu_time"},
    {Cause::kMemory, "memory", "memory", "memory"},
    {Cause::kAllocation, "memory", "allocation", "memory"},
    {Cause::kDisk, "disk", "disk", "disk"},
    {Cause::kOperations, "operations", "operations", "operations"},
    {Cause::kWhileIterations, "operations", "while_iterations", "while_iterations"},
    {Cause::kToolCalls, "tool_calls", "tool_calls", "tool_calls"},
    {Cause::kOutput, "output", "output", "output"},
    {Cause::kCancelled, "cancelled", "cancelled"},
    {Cause::kDied, "crash", "died"},
    {Cause::kUnsupervised, "crash", "unsupervised"},
    {Cause::kBrokeProtocol, "crash", "broke_protocol"},
});
static_assert(kFacts.size() == static_cast<std::size_t>(Cause::kUnsupervised) + 1);

struct Wording {
  std::string reason;
  const char* advice;
};

Wording word_clock(const Stop& stop, double limit, const std::string& field) {
  const std::string at_limit =
      " at its time limit of " + format_seconds(limit) + " (Limits." + field + ")";
  if (stop.starved_after) {
    const auto ran = std::chrono::duration_cast<std::chrono::milliseconds>(*stop.starved_after);
    return {std::string("it was still ") + (stop.computing ? "computing" : "waiting") + at_limit +
                ", but the machine was busy and had given it only " +
                format_count(static_cast<std::uint64_t>(ran.count())) + " ms of CPU time",
            "The code may not be at fault, so it is worth running again. Look for a loop that "
            "never ends if it is stopped once more."};
  }
  if (stop.computing) {
    return {"it was still computing" + at_limit,
            "Look for a loop that never ends, or use a faster method or less data."};
  }
  if (stop.tool_has_ended) {
    return {"it arrived" + at_limit + " while the tool " + stop.detail + " ran",
            "Make fewer or smaller tool calls in one step."};
  }
  if (stop.in_tool) {
    return {"it was still waiting for the tool " + stop.detail + at_limit,
            "Make fewer or smaller tool calls in one step."};
  }
  return {"it was still waiting" + at_limit,
          "Do not sleep that long, and give each wait for a queue, lock or connection a timeout."};
}

Wording word(const Stop& stop, const Limits& limits) {
  const auto count = [](const std::optional<std::uint64_t>& n) {
    return format_count(n.value_or(0));
  };
  const std::string memory_limit =
      "the memory limit of " + format_size(limits.memory.value_or(0)) + " (Limits.memory)";
  // Rounded, an amount just over a limit would read as the limit itself.
  const auto amount_over = [&](const std::optional<std::uint64_t>& limit) {
    const std::string rounded = format_size(stop.amount, limit.value_or(0));
    return rounded == format_size(limit.value_or(0)) ? format_count(stop.amount) + " bytes"
                                                     : rounded;
  };
  constexpr const char* kUseLessMemory =
      "Work on the data in pieces, use generators, or delete variables that are no longer needed.";
  constexpr const char* kLoopLess = "Look for a loop that never ends, or do less work in one step.";
  switch (stop.cause) {
    case Cause::kTimeout:
      return word_clock(stop, limits.timeout.value_or(0), "timeout");
    case Cause::kTotalTimeout:
      return word_clock(stop, limits.total_timeout.value_or(0), "total_timeout");
    case Cause::kCpuTime:
      return {"it was still computing at its limit of " +
                  format_seconds(limits.cpu_time.value_or(0)) + " of CPU time (Limits.cpu_time)",
              kLoopLess};
    case Cause::kMemory:
      return {"the session grew to " + amount_over(limits.memory) + ", over " + memory_limit +
                  (stop.buffers > 0 ? ". Its open pipes and sockets count for " +
                                          format_size(stop.buffers) + " of that"
                                    : ""),
              limits.memory < kBareInterpreter
                  ? "Python itself needs more than that, so the host must raise the limit."
                  : kUseLessMemory};
    case Cause::kAllocation:
      return {"it asked for " + amount_over(limits.memory) + " at once, over " + memory_limit,
              kUseLessMemory};
    case Cause::kDisk:
      return {"the workspace grew by " + amount_over(limits.disk) + ", over the disk limit of " +
                  format_size(limits.disk.value_or(0)) + " (Limits.disk)",
              "Delete files that are no longer needed, and write less."};
    case Cause::kOperations:
      return {"it passed the limit of " + count(limits.operations) +
                  " loop turns and calls (Limits.operations)",
              kLoopLess};
    case Cause::kWhileIterations:
      return {"a while loop passed the limit of " + count(limits.while_iterations) +
                  " turns (Limits.while_iterations)",
              kLoopLess};
    case Cause::kToolCalls:
      return {
          "it passed the limit of " + count(limits.tool_calls) + " tool calls (Limits.tool_calls)",
          "Make fewer tool calls in one step, and keep their results in variables."};
    case Cause::kOutput:
      return {"it printed more than " + count(limits.output) + " characters (Limits.output)",
              "Look for a loop that prints without end."};
    case Cause::kCancelled:
      return {"it was cancelled by the host", ""};
    case Cause::kDied:
      return {
          "the interpreter " + stop.detail,
          "Running the same code will most likely crash again, so reach the result another way."};
    case Cause::kUnsupervised:
      return {"the host could no longer hold it to its limits (" + stop.detail + ")",
              "The code may not be at fault, so it is worth running again."};
    case Cause::kBrokeProtocol:
      break;
  }
  return {"the interpreter sent the host something invalid (" + stop.detail + ")",
          "Leave alone the file descriptors that the code did not open."};
}

std::string describe_state(const Draft& draft, State state) {
  const std::string files = draft.restored_files.empty()
                                ? "Files written and tools called are not undone."
                                : draft.restored_files;
  if (state == State::kReset) {
    return "The session was reset: all variables, functions and imports from earlier steps are "
           "gone and must be made again. The host's variables and tools are back. " +
           files;
  }
  if (!draft.ran) return "None of this step ran, so the variables are as they were before it.";
  if (state == State::kRolledBack) {
    return "The step was rolled back: the variables are exactly as they were before it. " + files;
  }
  return "The variables are kept, including what this step did before it ended.";
}

// With what it means, for the signals that code commonly dies of.
std::string signal_name(int number) {
  static constexpr std::array<std::pair<int, const char*>, 12> kNames{{
      {SIGSEGV, "SIGSEGV (an invalid memory access in native code, or a stack overflow)"},
      {SIGBUS, "SIGBUS (an invalid access to mapped memory)"},
      {SIGABRT, "SIGABRT (native code gave up)"},
      {SIGFPE, "SIGFPE (an arithmetic fault in native code)"},
      {SIGILL, "SIGILL (an illegal instruction)"},
      {SIGSYS, "SIGSYS (a forbidden system call)"},
      {SIGKILL, "SIGKILL (from outside, perhaps because the machine ran out of memory)"},
      {SIGTERM, "SIGTERM"},
      {SIGALRM, "SIGALRM (an alarm with no handler)"},
      {SIGHUP, "SIGHUP"},
      {SIGQUIT, "SIGQUIT"},
      {SIGPIPE, "SIGPIPE (a write to a pipe or socket that nobody reads)"},
  }};
  const auto* found = std::ranges::find(kNames, number, &std::pair<int, const char*>::first);
  return found == kNames.end() ? "signal " + std::to_string(number) : found->second;
}

}  // namespace

Draft describe_failure(const wire::Failure& failure) {
  static constexpr std::array kKinds{"syntax", "exception", "policy", "int_size", "exception"};
  Draft draft{.advice = valid_utf8(failure.advice), .ran = failure.ran};
  draft.error.kind = kKinds.at(static_cast<std::size_t>(failure.kind));
  draft.error.cause = failure.kind == wire::FailureKind::kRefused ? "refused" : draft.error.kind;
  if (failure.kind == wire::FailureKind::kIntSize) draft.error.limit = "int_bits";
  const auto text = [](std::string_view raw) {
    return valid_utf8(raw.substr(0, wire::kMaxFrameText));
  };
  for (const wire::StackFrame& frame :
       std::span(failure.frames).first(std::min(failure.frames.size(), wire::kMaxStackFrames))) {
    draft.error.frames.push_back(
        {text(frame.file), frame.line, text(frame.function), text(frame.source)});
  }
  draft.error.type = valid_utf8(failure.type);
  draft.error.message = valid_utf8(failure.message);
  draft.error.traceback = valid_utf8(failure.traceback);
  if (failure.line != 0) draft.error.line = failure.line;
  return draft;
}

std::optional<std::uint32_t> step_line(const wire::Notice& position, std::uint32_t step) {
  for (const wire::NoticeFrame& frame : frames_of(position)) {
    if (frame.step == step && frame.line != 0) return frame.line;
  }
  return std::nullopt;
}

Draft describe_stop(const Stop& stop, const Limits& limits, const History& history) {
  const Wording wording = word(stop, limits);
  Draft draft{.advice = wording.advice};
  Error& error = draft.error;
  const Facts& facts = *std::ranges::find(kFacts, stop.cause, &Facts::of);
  error.kind = facts.kind;
  error.cause = facts.cause;
  error.limit = facts.limit;
  error.parts.reason = wording.reason;
  if (stop.position) {
    error.line = step_line(*stop.position, history.step());
    for (const wire::NoticeFrame& frame : frames_of(*stop.position)) {
      error.frames.insert(error.frames.begin(), frame_of(frame, history));
    }
    error.parts.stack =
        traceback_of(*stop.position, history) + other_threads_of(*stop.position, history);
  }
  error.message = std::string(history.is_script() ? "The script" : "The step") +
                  (error.kind == "crash" ? " crashed" : " was stopped") +
                  (error.line ? " at line " + std::to_string(*error.line) : "") + ": " +
                  wording.reason + ".";
  if (!error.parts.stack.empty()) error.traceback = error.parts.stack + error.message + "\n";
  return draft;
}

std::string describe_death(const std::optional<wire::Notice>& notice, std::optional<int> status) {
  if (notice && notice->kind == wire::NoticeKind::kFault) {
    return "was killed by " + signal_name(static_cast<int>(notice->detail));
  }
  if (notice && notice->kind == wire::NoticeKind::kChannelLost) {
    return "lost its connection to the host, because the code closed that file descriptor";
  }
  if (!status) return "ended, or closed its connection to the host";
  if (WIFSIGNALED(*status)) return "was killed by " + signal_name(WTERMSIG(*status));
  return "exited with status " + std::to_string(WEXITSTATUS(*status));
}

Draft describe_loss(const std::string& reason) {
  Draft draft{.advice = "Make what is needed again, then repeat this step.", .ran = false};
  draft.error.kind = "crash";
  draft.error.cause = "lost";
  draft.error.message = "This step was not run: " + reason + ".";
  return draft;
}

Error compose(Error error, bool shows_traceback) {
  if (shows_traceback && !error.traceback.empty()) {
    error.text = error.traceback.substr(0, error.traceback.find_last_not_of('\n') + 1);
  } else {
    error.text = (error.type.empty() ? "" : error.type + ": ") + error.message;
  }
  return error;
}

void add_remark(Error& error, const std::string& remark) {
  if (remark.empty()) return;
  error.text += "\n" + remark;
  error.parts.remarks += "\n" + remark;
}

Error explain(Draft draft, State state, History::Repetition repetition) {
  const std::string about_state = describe_state(draft, state);
  Error error = compose(std::move(draft.error));
  error.repeats = repetition.count;
  add_remark(error, about_state + (state == State::kRolledBack && draft.restores_threads
                                       ? " Threads from earlier steps go on from where they were "
                                         "before it, and those that it started are gone."
                                       : ""));
  add_remark(error, draft.advice);
  if (repetition.count > 1) {
    add_remark(error, "This same code has failed " + std::to_string(repetition.count) + " times" +
                          (repetition.same_code ? "" : " on the same line") +
                          ". Running it again will not help: change your approach.");
  }
  return error;
}

Error explain_exit(int exit_code, const std::optional<wire::Failure>& uncaught,
                   const std::string& noun) {
  const std::string ending =
      exit_code < 0 ? "The " + noun + " was killed by " + signal_name(-exit_code) + "."
                    : "The " + noun + " exited with status " + std::to_string(exit_code) + ".";
  if (!uncaught) {
    return compose({.kind = exit_code < 0 ? "crash" : "exit",
                    .message = ending,
                    .cause = exit_code < 0 ? "died" : "exit"});
  }
  Draft draft = describe_failure(*uncaught);
  // The traceback is on the script's stderr already.
  Error error = compose(std::move(draft.error), false);
  add_remark(error, ending);
  add_remark(error, draft.advice);
  return error;
}

Error fork_refusal(const std::string& reason) {
  return compose({.kind = "policy",
                  .message = "The session cannot be forked: " + reason + ".",
                  .cause = "fork_refused"});
}

Error checkpoint_failure(const std::string& reason) {
  return compose({.kind = "crash",
                  .message = "No checkpoint could be taken: " + reason + ".",
                  .cause = "checkpoint_failed"});
}

Error restore_failure(const std::string& reason) {
  return compose({.kind = "crash",
                  .message = "The checkpoint could not be restored: " + reason + ".",
                  .cause = "checkpoint_failed"});
}

}  // namespace stepbox::host
