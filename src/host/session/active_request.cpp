#include "host/session/active_request.h"

#include <sys/wait.h>

#include <csignal>

#include "host/session/explain_command.h"
#include "host/session/explain_standby.h"
#include "host/session/text.h"
#include "wire/command_messages.h"

namespace stepbox::host {
namespace {

constexpr std::size_t kMaxWarnings = 100;

// A slow on_output must not buy time for code that prints without end.
Backlog backlog_of(const Connection& connection, const std::array<sys::Fd, 2>& streams,
                   const Event& event) {
  if (std::holds_alternative<Output>(event)) return {connection.channel.get()};
  return {connection.channel.get(),
          {streams[0].get(), streams[1].get()},
          connection.writer.waiting() > 0};
}

// The verdict on a script must not depend on how crowded the machine is.
constexpr std::chrono::seconds kExitReportWait{5};

// As Python's subprocess gives it: the status, or minus a signal. Empty if the script was stopped,
// or if nobody saw how its process ended. `claimed` is from its wire::Exit.
std::optional<int> exit_code_of(const Ending& ending, std::optional<int> claimed,
                                Launcher& launcher) {
  if (!ending.stop) return claimed.value_or(1);
  if (ending.stop->cause != Cause::kDied) return std::nullopt;
  const std::optional<wire::Notice>& notice = ending.stop->position;
  if (notice && notice->kind == wire::NoticeKind::kFault && notice->detail > 0 &&
      notice->detail < NSIG) {
    return -static_cast<int>(notice->detail);
  }
  const std::optional<int> status = launcher.wait_status_of(ending.worker_pid, kExitReportWait);
  if (!status) return std::nullopt;
  return WIFSIGNALED(*status) ? -WTERMSIG(*status) : WEXITSTATUS(*status);
}

}  // namespace

ActiveRequest::ActiveRequest(Context session, Request request)
    : session_(session),
      request_(std::move(request)),
      step_(std::get_if<StepRequest>(&request_)),
      is_last_(is_step() && step_->is_last),
      is_script_(is_step() && step_->runs_script()),
      is_command_(is_step() && step_->command),
      limits_(limits_of(request_, session.settings.limits)) {
  if (const auto* call = std::get_if<CallRequest>(&request_); call != nullptr && call->file) {
    input_.emplace(*call->file);
  }
  if (!is_step()) return;
  if (const auto* bytes = std::get_if<std::string_view>(&step_->input)) input_.emplace(*bytes);
  if (const int* descriptor = std::get_if<int>(&step_->input)) input_.emplace(*descriptor);
  session_.state.history.begin_step(
      step_->source, step_->script ? session_.workspace + "/" + step_->script->name : "");
}

void ActiveRequest::send() {
  WorkerSlot& worker = session_.worker;
  const std::uint32_t number = session_.state.history.step();
  std::optional<Loss> loss;
  if (is_step()) {
    loss = session_.deferred.take_loss(number);
  } else if (effect_of(request_) == Effect::kQuery) {
    loss = session_.deferred.loss();
  }
  if (loss) {
    Report& report = outcome_.emplace().report;
    report.state = loss->state;
    report.error = loss->error();
    return;
  }
  wire::FrameWriter& writer = worker.connection().writer;
  if (is_command_) attach_output_pipes(writer);
  if (input_) {
    writer.attach(input_->file());
    writer.add(wire::Input{});
  }
  write_request(writer, request_, limits_, number, session_.workspace);
  const bool may_be_killed = worker.is_replaceable() || is_script_ || session_.is_disposable;
  const auto* call = std::get_if<CallRequest>(&request_);
  const Enforcement enforcement = is_step()         ? step_->enforcement
                                  : call != nullptr ? call->enforcement
                                                    : Enforcement{};
  worker.files().begin_request();
  worker.monitor().begin(limits_, may_be_killed ? KillCost::kNothing : KillCost::kSessionState,
                         enforcement.excludes_cpu_wait);
  // Outside a step, a tool's call would be in no result.
  const Exchange::Options options{
      .tools = is_step() && !is_command_ ? &session_.state.setup.tool_names() : nullptr,
      .live_output = is_step() && step_->live_output,
      .live_displays = is_step() && step_->live_displays,
      .stops_at_output_limit = enforcement.stops_at_output_limit,
      .is_script = is_script_,
      .launcher = &session_.pool.launcher(),
      .streams = is_command_ ? &command_streams_ : nullptr};
  exchange_.emplace(worker.connection(), worker.monitor(), worker.pending_calls(), limits_,
                    options);
}

void ActiveRequest::attach_output_pipes(wire::FrameWriter& writer) {
  // Both first, so that a failure leaves nothing in the writer.
  std::array pipes{sys::make_pipe(), sys::make_pipe()};
  for (std::size_t stream = 0; stream < pipes.size(); ++stream) {
    command_streams_[stream] = std::move(pipes[stream].read);
    sys::set_nonblocking(command_streams_[stream].get());
    writer.attach(std::make_shared<const sys::Fd>(std::move(pipes[stream].write)));
    writer.add(wire::OutputPipe{});
  }
}

Event ActiveRequest::next() {
  if (!outcome_) {
    session_.worker.monitor().reader_returned();
    Event event = exchange_->next();
    if (std::holds_alternative<Pause>(event) || std::holds_alternative<Output>(event)) {
      const Connection& connection = session_.worker.connection();
      session_.worker.monitor().reader_left(
          backlog_of(connection, is_command_ ? command_streams_ : connection.streams, event));
    }
    if (!std::holds_alternative<Finished>(event)) return event;
    finish();
  }
  if (exchange_) {
    if (auto output = exchange_->take_output()) return std::move(*output);
  }
  return Finished{};
}

void ActiveRequest::finish() {
  WorkerSlot& worker = session_.worker;
  Ending ending = worker.monitor().end(exchange_->answered(), session_.settings.limits.memory,
                                       limits_.disk ? worker.files().growth() : 0);
  wire::Done done = exchange_->take_done();
  Outcome& outcome = outcome_.emplace();
  if (!ending.lost_worker && !is_script_) {
    update_state(done, !ending.stop && !done.failure);
    outcome.released_handles = std::move(done.released_handles);
  }

  Report& report = outcome.report;
  exchange_->fill(outcome);
  for (sys::Fd& stream : command_streams_) {
    if (stream) worker.drain().take(std::move(stream));
  }
  report.usage = ending.usage;
  report.usage.operations = done.operations;
  if (ending.stop && ending.stop->in_tool) worker.pending_calls().give_up(*ending.stop);
  report.tool_calls = worker.pending_calls().take_records();

  for (Warning& warning : ending.warnings) session_.deferred.warn(std::move(warning));
  // The output may have passed its limit just before the end.
  if (exchange_->passed_output_limit() && (!ending.stop || ending.stop->cause == Cause::kDied)) {
    ending.stop = Stop{Cause::kOutput};
  }
  if (is_script_) {
    finish_script(ending, done);
  } else if (ending.stop) {
    Draft draft = describe_ending(ending);
    draft.restores_threads = restores_python_threads(worker.monitor().standby_contents());
    if (ending.lost_worker) report.state = worker.recover(!is_last_);
    if (!is_step() && report.state == State::kReset) {
      session_.deferred.lose({"the session's process was lost while the host was copying values"});
    }
    if (is_command_) {
      draft.restored_files = worker.files().restored_text();
      report.error = explain_command_stop(std::move(draft), report.state);
    } else {
      set_error(std::move(draft));
    }
  } else if (done.failure) {
    set_error(describe_failure(*done.failure));
  } else if (is_command_) {
    describe_command_end(exchange_->take_value().view(), *step_, report);
  } else {
    report.is_final_answer = done.is_final_answer;
    outcome.value = exchange_->take_value();
    outcome.findings = std::move(done.findings);
  }
  worker.files().end_request(is_step() ? &outcome : nullptr);
  if (is_step()) gather_warnings(done);
  for (const Warning& warning : outcome.warnings) report.warnings.push_back(warning.text);
}

// What happened before the step comes first.
void ActiveRequest::gather_warnings(const wire::Done& done) {
  std::vector<Warning> warnings = session_.deferred.take_warnings(session_.state.history.step());
  std::ranges::move(session_.worker.pending_calls().take_warnings(), std::back_inserter(warnings));
  for (std::size_t i = 0; i < std::min(done.warnings.size(), kMaxWarnings); ++i) {
    warnings.push_back({"worker", valid_utf8(done.warnings[i])});
  }
  std::ranges::move(outcome_->warnings, std::back_inserter(warnings));

  ConnectionLog::Entries log = session_.worker.connection_log().take();
  outcome_->report.connections = std::move(log.attempts);
  std::optional<Error>& error = outcome_->report.error;
  // A command that has succeeded has done without, and needs no advice.
  if (is_command_ && !error) log.refusals.clear();
  for (std::string& refusal : log.refusals) {
    // Libraries and programs reword a refusal, so their exception gets the true reason added.
    if (error && is_command_) {
      add_remark(*error, refusal);
    } else if (error && error->kind == "exception") {
      add_remark(*error, refusal);
      if (error->type == "PermissionError") error->cause = "refused";
    } else {
      warnings.push_back({"connection_refused", std::move(refusal)});
    }
  }
  if (log.left_out != 0) {
    warnings.push_back({"connections_unlisted", "Only the step's first " +
                                                    std::to_string(ConnectionLog::kMostAttempts) +
                                                    " connections are reported, and not " +
                                                    std::to_string(log.left_out) + " more."});
  }
  outcome_->warnings = std::move(warnings);
}

void ActiveRequest::finish_script(Ending& ending, const wire::Done& done) {
  WorkerSlot& worker = session_.worker;
  Report& report = outcome_->report;
  report.exit_code = exit_code_of(ending, exchange_->claimed_exit_code(), session_.pool.launcher());
  if (!report.exit_code) {
    report.error = compose(describe_ending(ending).error);
    report.state = State::kRolledBack;
  } else if (*report.exit_code != 0) {
    report.error =
        explain_exit(*report.exit_code, done.failure ? done.failure : exchange_->uncaught());
  }
  if (is_last_ || session_.is_disposable) {
    if (!report.exit_code) worker.files().restore(false);
    worker.discard();
  } else if (const bool had_code = session_.state.has_run_code;
             worker.recover(true) == State::kReset && had_code) {
    report.state = State::kReset;
  }
}

Draft ActiveRequest::describe_ending(Ending& ending) {
  Stop& stop = *ending.stop;
  if (stop.position && stop.position->operations != wire::Notice::kNotCounted) {
    outcome_->report.usage.operations = stop.position->operations;
  }
  if (stop.cause == Cause::kDied) {
    // A worker that still answered the sample signal was killed by us, so its status says nothing.
    const bool needs_status = !stop.position || stop.position->kind == wire::NoticeKind::kExit;
    stop.detail = describe_death(
        stop.position,
        needs_status ? session_.pool.launcher().wait_status_of(ending.worker_pid) : std::nullopt);
  }
  return describe_stop(stop, limits_, session_.state.history);
}

// After a request that the worker has survived.
void ActiveRequest::update_state(const wire::Done& done, bool succeeded) {
  SessionState& state = session_.state;
  // A command changes no variable. It needs a standby all the same, for its jobs to outlive a stop.
  const bool has_standby =
      is_command_ && session_.worker.monitor().standby_state() != StandbyState::kNone;
  const Effect effect = has_standby && !is_last_ ? Effect::kQuery : effect_of(request_);
  if (effect == Effect::kChange) state.has_run_code = true;
  if (effect == Effect::kSetup && succeeded) state.setup.record(std::move(request_));
  if (is_step() && done.keeps_source) state.history.keep_source();
  state.history.release_sources(done.released_sources);
  if (effect == Effect::kQuery && !session_.worker.has_moved_on_in_query()) return;
  state.last_effect = is_step()                   ? Effect::kChange
                      : effect == Effect::kChange ? Effect::kSetup
                                                  : effect;
  session_.worker.renew_standby(!is_last_);
}

void ActiveRequest::set_error(Draft draft) {
  const bool counts = is_step() && draft.error.kind != "cancelled";
  const auto repetition =
      counts ? session_.state.history.record_failure(draft.error) : History::Repetition{};
  draft.restored_files = session_.worker.files().restored_text();
  outcome_->report.error = explain(std::move(draft), outcome_->report.state, repetition);
}

}  // namespace stepbox::host
