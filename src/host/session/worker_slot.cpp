#include "host/session/worker_slot.h"

#include <sys/socket.h>

#include <algorithm>

#include "host/session/explain.h"
#include "host/session/explain_standby.h"
#include "wire/messages.h"

namespace stepbox::host {
namespace {

// A new worker can be killed from outside before it is ready.
constexpr int kStartAttempts = 3;
constexpr double kInternalSeconds = 60;

const char* replay_action(const Request& request) {
  if (std::holds_alternative<SetToolsRequest>(request)) return "send the tools again";
  if (std::holds_alternative<SetVariablesRequest>(request)) return "send the variables again";
  return "set the session up again";
}

}  // namespace

WorkerSlot::WorkerSlot(Pool& pool, const SessionSettings& settings, const Workspace& workspace,
                       SessionState& state, DeferredWarnings& deferred, DiskMeter::Origin disk)
    : pool_(pool),
      settings_(settings),
      workspace_(workspace.path()),
      state_(state),
      deferred_(deferred),
      monitor_(pool.supervisor().make<Monitor>(std::move(disk))),
      files_(pool, settings, workspace, *monitor_, deferred) {}

bool WorkerSlot::wants_standby() const {
  return settings_.rollback && state_.has_run_code && pool_.can_fork();
}

void WorkerSlot::renew_standby(bool is_needed_later) {
  take_checkpoint(is_needed_later && wants_standby());
}

void WorkerSlot::take_checkpoint(bool wanted, std::string_view scope) {
  if (!wanted) {
    monitor_->drop_standby();
    return;
  }
  files_.before_checkpoint();
  if (!monitor_->begin_checkpoint(settings_.limits.memory)) return;
  connection_->writer.add(wire::Checkpoint{},
                          scope.empty() ? nullptr : wire::share(wire::Buffer(scope)));
  // If the worker does not take it, the checkpoint's deadline sees to that.
  connection_->writer.write_to(connection_->channel.get(), MSG_DONTWAIT);
}

bool WorkerSlot::await_checkpoint() {
  IdleReport idle = monitor_->settle();
  for (Warning& warning : idle.warnings) deferred_.warn(std::move(warning));
  if (!idle.loss) return idle.lost_standby;
  const bool had_code = state_.has_run_code;
  if (idle.undone) files_.reopen_request();
  if (idle.undone && !state_.last_change_was_step) monitor_->release();
  if (recover(true) == State::kReset && had_code) {
    deferred_.lose({std::move(*idle.loss)});
  } else if (idle.undone) {
    deferred_.lose({*idle.loss + ", so the step before this one was undone", State::kRolledBack});
  } else {
    deferred_.warn({"worker_restored", "Before this step, " + *idle.loss +
                                           ". It was restored, and no variable was lost."});
  }
  return connection_ && await_checkpoint();
}

void WorkerSlot::ensure_ready() {
  if (await_checkpoint() && connection_ && wants_standby()) {
    take_checkpoint(true);
    await_checkpoint();
  }
  if (!connection_) start_new();
}

void WorkerSlot::connect(sys::Process process, LinkEnds link, std::shared_ptr<SyscallGate> gate) {
  connection_.reset();
  pending_calls_.forget_calls();
  if (gate->network()) gate->network()->report_to(connection_log_, process.pid());
  monitor_->adopt(std::move(process), std::move(link.control), std::move(gate));
  connection_ = Connection{std::move(link.channel),
                           {std::move(link.standard_output), std::move(link.standard_error)}};
}

void WorkerSlot::start_new() {
  for (int attempt = 1;; ++attempt) {
    try {
      FreshWorker fresh = pool_.launcher().take_worker();
      auto gate = pool_.supervisor().make<SyscallGate>(
          fresh.process.pid(), std::move(fresh.listener),
          SyscallGate::Terms{
              pool_.grants_processes(), {workspace_, settings_.policy.write}, pool_.make_broker()});
      connect(std::move(fresh.process), std::move(fresh.link), std::move(gate));
      if (replay_setup()) break;
      if (attempt == kStartAttempts) {
        throw SandboxError("new workers keep dying as they are set up");
      }
    } catch (...) {
      discard();
      throw;
    }
  }
  pool_.launcher().replace_spares();
}

bool WorkerSlot::replay_setup() {
  const SessionPolicy& policy = settings_.policy;
  connection_->writer.add(wire::Setup{workspace_,
                                      policy.read,
                                      policy.write,
                                      {policy.imports, policy.allow, policy.deny},
                                      settings_.limits.threads,
                                      settings_.jobs});
  if (!run_internal("set up the session")) return false;
  return std::ranges::all_of(state_.setup.replay(), [&](const Request& request) {
    write_request(connection_->writer, request, limits_of(request, settings_.limits), 0,
                  workspace_);
    return run_internal(replay_action(request));
  });
}

// None of the code runs in these requests, so the limits that are meant for it do not apply.
bool WorkerSlot::run_internal(const std::string& action) {
  const Limits generous{
      .timeout = std::max(kInternalSeconds, settings_.limits.timeout.value_or(1e9)),
      .total_timeout = std::nullopt,
      .memory = std::nullopt,
      .disk = std::nullopt};
  monitor_->begin(generous, KillCost::kHousekeeping);
  Exchange exchange(*connection_, *monitor_, pending_calls_, generous, {});
  while (!std::holds_alternative<Finished>(exchange.next())) {
  }
  if (monitor_->end(exchange.answered(), std::nullopt, 0).lost_worker) return false;
  const wire::Done done = exchange.take_done();
  if (done.failure) throw SandboxError("could not " + action + ": " + done.failure->message);
  return true;
}

State WorkerSlot::recover(bool resume) {
  // Closed first, which frees descriptors for the new link when the host has run out.
  connection_.reset();
  Survival survival = what_survives_a_kill({monitor_->standby_state(), is_replaceable()});
  const bool resumes = resume && survival.successor == Successor::kStandby;
  files_.restore(resumes);
  if (resumes) {
    if (roll_back()) return State::kRolledBack;
    survival = what_survives_a_kill({StandbyState::kNone, is_replaceable()});
  }
  discard();
  return survival.loss == KillLoss::kVariables ? State::kReset : State::kRolledBack;
}

bool WorkerSlot::roll_back() {
  try {
    wire::Link link;
    files_.send_repairs(link.near.control.get());
    auto promoted = monitor_->promote(link.far, wire::Promotion::kRollback);
    if (!promoted) return false;
    link.far = {};
    take_over(std::move(*promoted), std::move(link.near));
    return true;
  } catch (const std::exception& fault) {
    deferred_.warn({"rollback_failed", std::string("The rollback failed: ") + fault.what() + "."});
    return false;
  }
}

void WorkerSlot::take_over(Monitor::PromotedStandby promoted, LinkEnds link) {
  connect(std::move(promoted.standby.process), std::move(link), std::move(promoted.gate));
  for (std::string& warning : promotion_warnings(promoted.standby.contents, promoted.reason)) {
    deferred_.warn({"not_in_checkpoint", std::move(warning)});
  }
  renew_standby(true);
}

void WorkerSlot::discard() {
  monitor_->release();
  connection_.reset();
  state_.keep_only_setup();
}

std::optional<Error> WorkerSlot::prepare_fork(bool is_only_read) {
  ensure_ready();
  if (!pool_.can_fork()) return fork_refusal("the kernel gives no seccomp listener here");
  if (monitor_->standby_state() == StandbyState::kNone) {
    take_checkpoint(true);
    await_checkpoint();
  }
  if (const auto loss = deferred_.loss()) return loss->error();
  const auto obstacle = obstacle_to_fork(monitor_->standby_contents());
  if (!is_only_read) return obstacle ? std::optional(fork_refusal(*obstacle)) : std::nullopt;
  if (!obstacle && !restores_python_threads(monitor_->standby_contents())) return std::nullopt;
  take_checkpoint(true, wire::kMainThreadOnly);
  await_checkpoint();
  if (monitor_->standby_state() != StandbyState::kNone) return std::nullopt;
  renew_standby(true);
  return fork_refusal("no copy of its process could be made");
}

std::optional<Error> WorkerSlot::fork_into(WorkerSlot& child) {
  wire::Link link;
  auto promoted = monitor_->promote(link.far, wire::Promotion::kFork);
  if (!promoted) return fork_refusal("no copy of its process could be made");
  link.far = {};
  renew_standby(true);
  if (const auto names = monitor_->child_names(); !names.empty()) {
    child.deferred_.warn(
        {"not_in_checkpoint",
         "This session is a fork, and the session that it was made from keeps its " +
             list_children(names) + ". Here they count as killed."});
  }
  child.take_over(std::move(*promoted), std::move(link.near));
  return std::nullopt;
}

}  // namespace stepbox::host
