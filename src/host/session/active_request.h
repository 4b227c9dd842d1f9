#pragma once

#include <optional>
#include <string>

#include "host/session/exchange.h"
#include "host/session/explain.h"
#include "host/session/input_file.h"
#include "host/session/request.h"
#include "host/session/worker_slot.h"

namespace stepbox::host {

// One request to a session's worker, from its sending to its outcome.
class ActiveRequest {
 public:
  // The session's parts, which outlive the request.
  struct Context {
    Pool& pool;
    const SessionSettings& settings;
    const std::string& workspace;
    SessionState& state;
    DeferredWarnings& deferred;
    WorkerSlot& worker;
    bool is_disposable;
  };

  // A step gets its number here.
  ActiveRequest(Context session, Request request);

  // Sends nothing, and has an outcome at once, if the model has yet to be told of a loss.
  void send();
  Event next();

  bool is_step() const { return step_ != nullptr; }
  // Empty until the request has ended.
  std::optional<Outcome>& outcome() { return outcome_; }

 private:
  void attach_output_pipes(wire::FrameWriter& writer);
  void finish();
  void finish_script(Ending& ending, const wire::Done& done);
  void update_state(const wire::Done& done, bool succeeded);
  void gather_warnings(const wire::Done& done);
  Draft describe_ending(Ending& ending);
  void set_error(Draft draft);

  const Context session_;
  Request request_;
  // Into `request_`. Null if that is no step.
  const StepRequest* const step_;
  const bool is_last_;
  const bool is_script_;
  const bool is_command_;
  const Limits limits_;
  std::optional<InputFile> input_;
  // A command has its own, so that a job that it leaves cannot print into a later result.
  std::array<sys::Fd, 2> command_streams_;
  std::optional<Exchange> exchange_;
  std::optional<Outcome> outcome_;
};

}  // namespace stepbox::host
