#pragma once

#include <sys/socket.h>

#include <array>
#include <optional>
#include <set>
#include <string>
#include <variant>

#include "host/launch/launcher.h"
#include "host/process/monitor.h"
#include "host/session/displays.h"
#include "host/session/output_reader.h"
#include "host/session/pending_calls.h"
#include "host/session/request.h"
#include "sys/spinner.h"
#include "wire/script_messages.h"

namespace stepbox::host {

// The host's side of a link, with what is in transit on it.
struct Connection {
  sys::Fd channel;
  std::array<sys::Fd, 2> streams;
  // The worker, if other processes may hold the channel. Otherwise zero.
  pid_t only_sender = 0;
  wire::FrameReader reader;
  wire::FrameWriter writer;
  sys::Spinner spinner;
  std::uint64_t answers = 0;
};

// Nothing has happened for a while, or a signal arrived: the caller's chance to handle Ctrl-C.
struct Pause {};
struct Finished {};

using Event = std::variant<Pause, Output, ToolRequest, Finished>;

// One request to the worker, until its Done or its halt. Runs on the session's thread, and trusts
// nothing that it reads.
class Exchange {
 public:
  struct Options {
    // Without them, every call is refused.
    const std::set<std::string>* tools = nullptr;
    bool live_output = false;
    bool live_displays = false;
    bool stops_at_output_limit = false;
    // A script may close the channel and run on, until its process ends.
    bool is_script = false;
    // Without it, the worker's reports of missing bytecode are dropped.
    Launcher* launcher = nullptr;
    // A command's pipes, which are read in the place of the worker's.
    const std::array<sys::Fd, 2>* streams = nullptr;
  };

  // The request is already in the connection's writer.
  Exchange(Connection& connection, Monitor& monitor, PendingCalls& pending_calls,
           const Limits& limits, const Options& options);

  Event next();

  bool answered() const { return done_.has_value(); }
  wire::Done take_done() { return std::move(done_).value_or(wire::Done{}); }
  wire::Buffer take_value() { return std::move(value_); }
  std::optional<int> claimed_exit_code() const { return exit_code_; }
  const std::optional<wire::Failure>& uncaught() const { return uncaught_; }
  bool passed_output_limit() const {
    return options_.stops_at_output_limit && output_.passed_limit();
  }

  // After Finished, and after any kill: what was printed and displayed, and the warnings.
  void fill(Outcome& outcome);

  // Live output that is still to be passed on.
  std::optional<Output> take_output() { return output_.take_live(); }

 private:
  void send_replies();
  bool may_read_more() const;
  // False if a signal or the clock ended the wait.
  bool wait();
  wire::Transfer read_channel();
  void lend_print_buffer();
  std::optional<ToolRequest> take_frames();
  std::optional<ToolRequest> take_call(wire::Frame frame);
  void take_answer(wire::Frame frame);
  void take_display(const wire::Frame& frame);
  void take_warning(const wire::Warning& warning);
  void give_up_on_channel(Stop stop);

  Connection& connection_;
  Monitor& monitor_;
  PendingCalls& pending_calls_;
  const Limits limits_;
  const Options options_;
  OutputReader output_;
  Displays displays_;
  bool channel_open_ = true;
  sys::Instant next_pause_;
  // Refused ones too, since their replies take memory.
  std::uint64_t calls_ = 0;
  std::vector<Warning> warnings_;
  std::optional<ToolRequest> call_;
  std::optional<wire::Done> done_;
  wire::Buffer value_;
  std::optional<wire::Failure> uncaught_;
  std::optional<int> exit_code_;
};

}  // namespace stepbox::host
