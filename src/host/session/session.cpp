#include "host/session/session.h"

#include <stdexcept>

#include "host/session/script_exit.h"
#include "host/session/standby_words.h"
#include "host/session/text.h"

namespace stepbox::host {
namespace {

constexpr std::size_t kMaxWarnings = 100;

// A slow on_output must not buy time for code that prints without end.
Backlog backlog_of(const Connection& connection, const Event& event) {
  if (std::holds_alternative<Output>(event)) return {connection.channel.get()};
  return {connection.channel.get(),
          {connection.streams[0].get(), connection.streams[1].get()},
          connection.writer.waiting() > 0};
}

}  // namespace

Session::Current::Current(Request given, const Limits& session_limits)
    : request(std::move(given)),
      is_step(std::holds_alternative<StepRequest>(request)),
      is_last(is_step && std::get<StepRequest>(request).is_last),
      is_script(is_step && std::get<StepRequest>(request).runs_script()),
      limits(limits_of(request, session_limits)) {}

Session::Session(std::shared_ptr<Pool> pool, SessionSettings settings,
                 std::shared_ptr<Workspace> workspace, DiskMeter disk)
    : pool_(std::move(pool)),
      settings_(std::move(settings)),
      workspace_path_(workspace->path()),
      worker_(*pool_, settings_, *workspace, state_, unreported_, std::move(disk)),
      lease_(pool_->launcher().lease()),
      workspace_(std::move(workspace)) {
  for (const Protection& protection : pool_->protections()) {
    if (protection.active || !pool_->warns_of_missing_protections()) continue;
    unreported_.warn("The protection \"" + protection.name + "\" is missing: " + protection.detail);
  }
  if (settings_.rollback && !pool_->can_fork()) {
    unreported_.warn(
        "Rollback is unavailable, because the kernel gives no seccomp listener here. A step that "
        "has to be killed resets the session.");
  }
}

std::shared_ptr<Session> Session::own(Session* session) {
  std::shared_ptr<Session> owned(session, [](const Session* ended) {
    if (!ended->pool_->is_inherited()) delete ended;
  });
  owned->pool_->enrol(owned);
  return owned;
}

template <class Action>
void Session::exclusively(Action action) {
  enter();
  try {
    action();
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

std::shared_ptr<Session> Session::open(std::shared_ptr<Pool> pool, SessionSettings settings) {
  pool->require_own();
  const bool is_private = settings.workspace.empty();
  auto workspace = std::make_shared<Workspace>(
      is_private ? pool->launcher().make_folder() : settings.workspace, is_private);
  DiskMeter disk(workspace->path());
  auto session =
      own(new Session(std::move(pool), std::move(settings), std::move(workspace), std::move(disk)));
  session->exclusively([&] { session->worker_.start_new(); });
  return session;
}

Session::~Session() {
  busy_ = false;
  close();
}

void Session::enter() {
  pool_->require_own();
  const std::lock_guard lock(mutex_);
  if (closed_) throw std::invalid_argument("the session is closed");
  if (std::exchange(busy_, true)) throw std::invalid_argument("the session is already in use");
}

void Session::leave() {
  current_.reset();
  std::unique_lock lock(mutex_);
  busy_ = false;
  if (!closed_) return;
  lock.unlock();
  close();
}

void Session::close() {
  if (pool_->is_inherited()) return;
  const std::lock_guard lock(mutex_);
  closed_ = true;
  worker_.monitor().close();
  if (busy_) return;
  current_.reset();
  worker_.disconnect();
  worker_.monitor().close_wake();
  state_ = {};
  worker_.files().close();
  loan_.reset();
  lent_workspace_.reset();
  script_file_.reset();
  workspace_.reset();
  lease_.reset();
}

void Session::start(RequestId id, Request request) {
  validate(request);
  enter();
  try {
    {
      const std::lock_guard lock(cancel_mutex_);
      started_ = id;
    }
    worker_.ensure_ready();
    send(current_.emplace(std::move(request), limits()));
    // A cancel that came before the request was under way found nothing to stop.
    const std::lock_guard lock(cancel_mutex_);
    if (cancelled_ == id) worker_.monitor().cancel();
  } catch (...) {
    leave();
    throw;
  }
}

void Session::cancel(RequestId id) {
  pool_->require_own();
  const std::lock_guard lock(cancel_mutex_);
  cancelled_ = std::max(cancelled_, id);
  if (started_ == id) worker_.monitor().cancel();
}

void Session::mark_unseen(std::uint32_t step, State state) {
  if (!pool_->is_inherited()) unreported_.mark_unseen(step, state);
}

void Session::provide_files(Current& current, const StepRequest& step) {
  if (const auto* bytes = std::get_if<std::string_view>(&step.input)) current.input.emplace(*bytes);
  if (const int* descriptor = std::get_if<int>(&step.input)) current.input.emplace(*descriptor);
  if (!step.script) return;
  const std::string& name = step.script->name;
  if (loan_ && script_file_ && script_file_->is(name, step.source->view())) return;
  script_file_.reset();
  script_file_ = std::make_shared<const ScriptFile>(workspace_path_, settings_.workspace.empty(),
                                                    name, step.source->view());
}

void Session::send(Current& current) {
  const auto* step = std::get_if<StepRequest>(&current.request);
  std::optional<Loss> loss;
  if (step != nullptr) {
    provide_files(current, *step);
    step_ = state_.history.begin_step(
        step->source, step->script ? workspace_path_ + "/" + step->script->name : "");
    loss = unreported_.take_loss(step_);
  } else if (effect_of(current.request) == Effect::kQuery) {
    loss = unreported_.loss();
  }
  if (loss) {
    Report& report = current.outcome.emplace().report;
    report.state = loss->state;
    report.error = loss->error();
    return;
  }
  if (loan_) loan_->note_worker(worker_.monitor().worker_pid());
  wire::FrameWriter& writer = worker_.connection().writer;
  if (current.input) {
    writer.attach(current.input->file());
    writer.add(wire::Input{});
  }
  write_request(writer, current.request, current.limits, step_, workspace_path_);
  const bool may_be_killed = worker_.is_replaceable() || current.is_script || loan_;
  const auto* call = std::get_if<CallRequest>(&current.request);
  const Enforcement enforcement = step != nullptr   ? step->enforcement
                                  : call != nullptr ? call->enforcement
                                                    : Enforcement{};
  worker_.files().begin_request(!state_.has_run_code && !current.is_last);
  worker_.monitor().begin(current.limits,
                          may_be_killed ? KillCost::kNothing : KillCost::kSessionState,
                          enforcement.excludes_cpu_wait);
  // Outside a step, a tool's call would be in no result.
  Exchange::Options options{.stops_at_output_limit = enforcement.stops_at_output_limit};
  if (step != nullptr) {
    options = {&state_.setup.tool_names(), step->live_output, enforcement.stops_at_output_limit,
               current.is_script};
  }
  current.exchange.emplace(worker_.connection(), worker_.monitor(), worker_.pending_calls(),
                           current.limits, options);
  current.exchange->order_bytecode_from(pool_->launcher());
}

Event Session::next() {
  if (!current_) throw std::invalid_argument("no request is under way");
  if (!current_->outcome) {
    worker_.monitor().reader_returned();
    Event event = current_->exchange->next();
    if (std::holds_alternative<Pause>(event) || std::holds_alternative<Output>(event)) {
      worker_.monitor().reader_left(backlog_of(worker_.connection(), event));
    }
    if (!std::holds_alternative<Finished>(event)) return event;
    finish(*current_);
  }
  if (current_->exchange) {
    if (auto output = current_->exchange->take_output()) return std::move(*output);
  }
  return Finished{};
}

void Session::finish(Current& current) {
  Exchange& exchange = *current.exchange;
  Ending ending = worker_.monitor().end(exchange.answered(), limits().memory);
  wire::Done done = exchange.take_done();
  Outcome& outcome = current.outcome.emplace();
  if (!ending.lost_worker && !current.is_script) {
    apply(current, done, !ending.stop && !done.failure);
    outcome.released_handles = std::move(done.released_handles);
  }

  Report& report = outcome.report;
  exchange.fill(report);
  report.usage = ending.usage;
  report.usage.operations = done.operations;
  PendingCalls& calls = worker_.pending_calls();
  if (ending.stop && ending.stop->in_tool) calls.give_up(*ending.stop);
  report.tool_calls = calls.take_records();

  if (ending.warning) unreported_.warn(std::move(*ending.warning));
  // The output may have passed its limit just before the end.
  if (exchange.passed_output_limit() && (!ending.stop || ending.stop->cause == Cause::kDied)) {
    ending.stop = Stop{Cause::kOutput};
  }
  if (current.is_script) {
    finish_script(current, ending, done);
  } else if (ending.stop) {
    Draft draft = describe_ending(ending, report.usage);
    draft.restores_threads = restores_python_threads(worker_.monitor().standby_contents());
    if (ending.lost_worker) report.state = worker_.recover(!current.is_last);
    if (!current.is_step && report.state == State::kReset) {
      unreported_.lose({"the session's process was lost while the host was copying values"});
    }
    set_error(report, draft);
  } else if (done.failure) {
    set_error(report, describe_failure(*done.failure));
  } else {
    report.is_final_answer = done.is_final_answer;
    outcome.value = exchange.take_value();
    outcome.findings = std::move(done.findings);
  }
  worker_.files().end_request(current.is_step ? &report : nullptr);
  if (!current.is_step) return;
  worker_.connection_log().move_to(report);
  std::vector<std::string> warnings = unreported_.take_warnings(step_);
  for (std::string& warning : calls.take_warnings()) warnings.push_back(std::move(warning));
  for (std::size_t i = 0; i < std::min(done.warnings.size(), kMaxWarnings); ++i) {
    warnings.push_back(valid_utf8(done.warnings[i]));
  }
  report.warnings.insert(report.warnings.begin(), warnings.begin(), warnings.end());
}

void Session::finish_script(Current& current, Ending& ending, const wire::Done& done) {
  const Exchange& exchange = *current.exchange;
  Report& report = current.outcome->report;
  report.exit_code = exit_code_of(ending, exchange.claimed_exit_code(), pool_->launcher());
  if (!report.exit_code) {
    report.error = describe_script_stop(describe_ending(ending, report.usage));
    report.state = State::kRolledBack;
  } else if (*report.exit_code != 0) {
    report.error =
        describe_exit(*report.exit_code, done.failure ? done.failure : exchange.uncaught());
  }
  if (current.is_last || loan_) {
    if (!report.exit_code) worker_.files().restore(false);
    worker_.discard();
  } else if (const bool had_code = state_.has_run_code;
             worker_.recover(true) == State::kReset && had_code) {
    report.state = State::kReset;
  }
}

Draft Session::describe_ending(Ending& ending, Usage& usage) {
  Stop& stop = *ending.stop;
  if (stop.position && stop.position->operations != wire::Notice::kNotCounted) {
    usage.operations = stop.position->operations;
  }
  if (stop.cause == Cause::kDied) {
    // A worker that still answered the sample signal was killed by us, so its status says nothing.
    const bool needs_status = !stop.position || stop.position->kind == wire::NoticeKind::kExit;
    stop.detail = describe_death(
        stop.position,
        needs_status ? pool_->launcher().wait_status_of(ending.worker_pid) : std::nullopt);
  }
  return describe_stop(stop, current_->limits, state_.history);
}

// Brings the state up to date with a request that the worker has survived.
void Session::apply(Current& current, const wire::Done& done, bool succeeded) {
  const Effect effect = effect_of(current.request);
  if (effect == Effect::kChange) state_.has_run_code = true;
  if (effect == Effect::kSetup && succeeded) state_.setup.record(std::move(current.request));
  if (current.is_step && done.keeps_source) state_.history.keep_source();
  if (effect == Effect::kQuery) return;
  state_.last_change_was_step = current.is_step;
  worker_.renew_standby(!current.is_last);
}

void Session::set_error(Report& report, Draft draft) {
  const bool counts = current_->is_step && draft.error.kind != "cancelled";
  const auto repetition =
      counts ? state_.history.record_failure(draft.error) : History::Repetition{};
  draft.restored_files = worker_.files().restored_text();
  report.error = compose(std::move(draft), report.state, repetition);
}

Outcome Session::take_outcome() {
  if (!current_ || !current_->outcome) throw std::invalid_argument("no request has finished");
  Outcome outcome = std::move(*current_->outcome);
  outcome.step = state_.history.step();
  leave();
  return outcome;
}

std::optional<Outcome> Session::abandon() {
  if (pool_->is_inherited() || !current_) return std::nullopt;
  try {
    worker_.monitor().cancel();
    while (!std::holds_alternative<Finished>(next())) {
    }
  } catch (...) {
    // Where the request stands is unknown, so its worker cannot be used again.
    worker_.discard();
    unreported_.lose({"the host failed while it was ending the request before this one"});
    leave();
    throw;
  }
  if (current_->is_step) mark_unseen(step_, current_->outcome->report.state);
  return take_outcome();
}

void Session::reset() {
  exclusively([&] {
    worker_.discard();
    unreported_.forget_loss();
    state_.history = {};
    worker_.start_new();
  });
}

std::optional<Error> Session::prepare_loan() {
  if (!lent_workspace_) {
    lent_workspace_ = std::make_shared<LentWorkspace>(
        workspace_->tracked(), [pool = pool_] { return pool->launcher().make_folder(); },
        limits().disk.value_or(UINT64_MAX / 4));
  }
  const char* const obstacle = lent_workspace_->obstacle();
  return obstacle == nullptr ? std::nullopt : std::optional(fork_refusal(obstacle));
}

std::variant<std::shared_ptr<Session>, Error> Session::fork(bool is_disposable) {
  std::shared_ptr<Session> child;
  std::optional<Error> refusal;
  exclusively([&] {
    refusal = worker_.prepare_fork();
    if (!refusal && is_disposable) refusal = prepare_loan();
    if (refusal) return;
    SessionSettings settings = settings_;
    if (is_disposable) settings.rollback = false;
    child = own(
        new Session(pool_, std::move(settings), workspace_, worker_.monitor().fork_disk_meter()));
    child->exclusively([&] {
      child->state_ = state_;
      child->script_file_ = script_file_;
      if (is_disposable) child->loan_.emplace(lent_workspace_);
      child->state_.last_change_was_step = false;
      refusal = worker_.fork_into(child->worker_);
    });
  });
  if (refusal) return std::move(*refusal);
  return child;
}

void Session::reply(std::uint64_t ticket, ToolAnswer answer, bool from_session_thread) {
  pool_->require_own();
  worker_.pending_calls().answer(ticket, std::move(answer));
  if (!from_session_thread) worker_.monitor().wake_session();
}

std::optional<StepProgress> Session::progress() {
  pool_->require_own();
  const auto progress = worker_.monitor().progress();
  if (!progress) return std::nullopt;
  return StepProgress{progress->usage, progress->memory,
                      progress->position ? step_line(*progress->position, step_) : std::nullopt};
}

}  // namespace stepbox::host
