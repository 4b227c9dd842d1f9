#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "wire/frame.h"
#include "wire/terms.h"

// The messages on a session's channel. The host sends a request; the worker sends any number of
// tool calls, outputs and warnings, then Done.
namespace stepbox::wire {

enum class FrameType : std::uint32_t {
  kNone,
  kTemplateSetup,
  kTemplateReady,
  kSetup,
  kRun,
  kCheck,
  kSetVariables,
  kSetTools,
  kGetVariable,
  kCheckpoint,
  kToolReply,
  kToolCall,
  kDisplay,
  kDone,
  kWarning,
  kCall,
  kUncompiled,
  kInput,
  kBufferRequest,
  kBufferReply,
  kScript,
  kUncaught,
  kExit,
  kOutputPipe,
  kCommand,
};

// A message with no fields.
template <FrameType Type>
struct Bare {
  static constexpr auto kType = Type;

  static std::tuple<> fields() { return {}; }
};

// The first request to a spare worker.
struct Setup {
  static constexpr auto kType = FrameType::kSetup;
  std::string workspace;
  std::vector<std::string> read;
  std::vector<std::string> write;
  Rules rules;
  // These size the pools of native libraries: Limits.threads, and how many sessions work at once.
  std::optional<std::uint64_t> threads;
  std::uint64_t jobs = 1;
  // Empty unless the code may start processes.
  std::string private_folder{};

  auto fields() { return std::tie(workspace, read, write, rules, threads, jobs, private_folder); }
};

// The body is the source.
struct Run {
  static constexpr auto kType = FrameType::kRun;
  StepLimits limits;
  std::uint32_t step = 0;
  Dialect dialect;

  auto fields() { return std::tie(limits, step, dialect); }
};

// The body is the source.
struct Check {
  static constexpr auto kType = FrameType::kCheck;
  StepLimits limits;

  auto fields() { return std::tie(limits); }
};

struct NamedPart {
  std::string name;
  std::uint64_t size = 0;

  auto fields() { return std::tie(name, size); }
};

// The body is the encoded values, one after another.
template <FrameType Type>
struct NamedValues {
  static constexpr auto kType = Type;
  StepLimits limits;
  std::vector<NamedPart> parts;

  auto fields() { return std::tie(limits, parts); }
};

using SetVariables = NamedValues<FrameType::kSetVariables>;
using SetTools = NamedValues<FrameType::kSetTools>;

// Done has no body if there is no such variable.
struct GetVariable {
  static constexpr auto kType = FrameType::kGetVariable;
  StepLimits limits;
  std::string name;

  auto fields() { return std::tie(limits, name); }
};

// The body is the encoded tuple of arguments. `function` is "module.name".
struct Call {
  static constexpr auto kType = FrameType::kCall;
  StepLimits limits;
  std::string function;

  auto fields() { return std::tie(limits, function); }
};

// Answered by notices, not by Done.
using Checkpoint = Bare<FrameType::kCheckpoint>;
// As the body of a Checkpoint: the copy is to have none of the other threads; or it may be kept for
// long, so the worker is to go on sharing its pages.
inline constexpr std::string_view kMainThreadOnly = "main thread";
inline constexpr std::string_view kSharedPages = "shared pages";

// The body is the encoded tuple (args, kwargs).
struct ToolCall {
  static constexpr auto kType = FrameType::kToolCall;
  std::uint64_t id = 0;
  std::string name;
  bool concurrent = false;

  auto fields() { return std::tie(id, name, concurrent); }
};

enum class ToolOutcome : std::uint8_t {
  kReturned,  // The body is the encoded value.
  kRaised,    // The body is the encoded description of an exception.
  kFailed,    // This and the next: the body is plain text.
  kTimedOut,
  kLast = kTimedOut,
};

struct ToolReply {
  static constexpr auto kType = FrameType::kToolReply;
  std::uint64_t id = 0;
  ToolOutcome outcome = ToolOutcome::kReturned;

  auto fields() { return std::tie(id, outcome); }
};

// An update replaces the step's last output of that id. Clearing takes back all of the step's.
enum class DisplayAction : std::uint8_t { kAdd, kUpdate, kClear, kLast = kClear };

// The body is the text for a model, the small PNG, and each form's content. The host answers with
// an empty ToolReply to `reply_id`, once it has read what was printed before.
struct Display {
  static constexpr auto kType = FrameType::kDisplay;
  std::uint64_t reply_id = 0;
  DisplayAction action = DisplayAction::kAdd;
  std::string id;
  bool is_last_value = false;
  std::uint64_t text_size = 0;
  std::uint64_t small_png_size = 0;
  std::vector<NamedPart> forms;

  auto fields() {
    return std::tie(reply_id, action, id, is_last_value, text_size, small_png_size, forms);
  }
};

// Sent before the step runs, so that it is kept if the step is killed.
struct Warning {
  static constexpr auto kType = FrameType::kWarning;
  std::string text;

  auto fields() { return std::tie(text); }
};

// The body is the path of an installed source file that the worker found no bytecode for.
using Uncompiled = Bare<FrameType::kUncompiled>;

// The host's orders to a template are one byte each. Any but these comes with a link, and asks for
// a worker. The first asks for a compiler, with the read end of its pipe.
inline constexpr std::byte kCompilerOrder{1};
// The template is to import what isolated tests need.
inline constexpr std::byte kPreloadJudgeOrder{2};

// The kinds that the worker may claim. All others are the host's to find.
enum class FailureKind : std::uint8_t {
  kSyntax,
  kException,
  kPolicy,
  kIntSize,
  kRefused,  // An exception that confinement caused.
  kLast = kRefused
};

inline constexpr std::size_t kMaxStackFrames = 100;
inline constexpr std::size_t kMaxFrameText = 300;

struct StackFrame {
  std::string file;
  std::uint32_t line = 0;
  std::string function;
  std::string source;

  auto fields() { return std::tie(file, line, function, source); }
};

struct Failure {
  FailureKind kind = FailureKind::kException;
  std::string type;
  std::string message;
  std::uint32_t line = 0;  // In the step that ran; 0 if unknown.
  std::string traceback;
  std::string advice;
  bool ran = true;  // False if the step was refused as a whole.
  std::vector<StackFrame> frames{};

  auto fields() { return std::tie(kind, type, message, line, traceback, advice, ran, frames); }
};

// The body is the encoded value, if there is one.
struct Done {
  static constexpr auto kType = FrameType::kDone;
  std::optional<Failure> failure;
  bool is_final_answer = false;
  // The step defined functions or classes, so later tracebacks may need its source.
  bool keeps_source = false;
  // The earlier steps of which no code is left.
  std::vector<std::uint32_t> released_sources;
  std::optional<std::uint64_t> operations;
  // The numbers of the host's objects that the code no longer holds.
  std::vector<std::uint64_t> released_handles;
  std::vector<std::string> warnings;
  std::vector<Finding> findings;
  // Counts from 1 on each channel, so that a stray answer cannot put all later ones out of step.
  std::uint64_t serial = 0;

  auto fields() {
    return std::tie(failure, is_final_answer, keeps_source, released_sources, operations,
                    released_handles, warnings, findings, serial);
  }
};

}  // namespace stepbox::wire
