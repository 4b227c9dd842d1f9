#include "host/session/worker_slot.h"

#include <sys/socket.h>

#include <algorithm>
#include <system_error>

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
      private_folder_(workspace.private_folder()),
      state_(state),
      deferred_(deferred),
      monitor_(pool.supervisor().make<Monitor>(std::move(disk), settings.limits)),
      drain_(pool.supervisor().make<OutputDrain>()),
      files_(pool, settings, workspace, *monitor_, deferred) {}

bool WorkerSlot::wants_standby() const {
  return settings_.rollback && state_.has_run_code && pool_.can_fork();
}

void WorkerSlot::renew_standby(bool is_needed_later) {
  take_checkpoint(is_needed_later && wants_standby());
}

void WorkerSlot::take_checkpoint(bool wanted, bool is_main_thread_only) {
  is_standby_due_ = false;
  if (!wanted) {
    monitor_->drop_standby();
    return;
  }
  files_.before_checkpoint();
  if (!monitor_->begin_checkpoint(settings_.limits.memory)) return;
  const std::string_view scope = is_main_thread_only ? wire::kMainThreadOnly
                                 : shares_pages_     ? wire::kSharedPages
                                                     : "";
  connection_->writer.add(wire::Checkpoint{},
                          scope.empty() ? nullptr : wire::share(wire::Buffer(scope)));
  // If the worker does not take it, the checkpoint's deadline sees to that.
  connection_->writer.write_to(connection_->channel.get(), MSG_DONTWAIT);
}

bool WorkerSlot::has_moved_on_in_query() {
  if (!wants_standby()) return false;
  const StandbyContents contents = monitor_->standby_contents();
  if (contents.has_active_threads() || files_.may_have_changed()) return true;
  const auto facts = sys::read_facts(monitor_->worker_pid());
  return !facts || facts->threads != contents.threads + 1;
}

bool WorkerSlot::await_checkpoint() {
  IdleReport idle = monitor_->settle();
  for (Warning& warning : idle.warnings) deferred_.warn(std::move(warning));
  if (!idle.loss) return idle.lost_standby;
  const bool had_code = state_.has_run_code;
  if (idle.undone) files_.reopen_request();
  if (idle.undone && state_.last_effect == Effect::kSetup) monitor_->release();
  if (recover(true) == State::kReset && had_code) {
    deferred_.lose({std::move(*idle.loss)});
  } else if (idle.undone && state_.last_effect != Effect::kQuery) {
    deferred_.lose({*idle.loss + ", so the step before this one was undone", State::kRolledBack});
  } else {
    deferred_.warn({"worker_restored", "Before this step, " + *idle.loss +
                                           ". It was restored, and no variable was lost."});
  }
  if (due_promotion_) promote_or_lose();
  return connection_ && await_checkpoint();
}

void WorkerSlot::ensure_ready() {
  if (copy_source_) install_copy();
  // A killed worker closes its files last, and until then the code would find its locks taken.
  monitor_->await_killed_worker(sys::Clock::now() + kWriterExitWait);
  if (due_promotion_) promote_or_lose();
  // One that was taken for a fork or a checkpoint has no files saved for it.
  if (!settings_.rollback) monitor_->drop_standby();
  if ((await_checkpoint() || is_standby_due_) && connection_ && wants_standby()) {
    take_checkpoint(true);
    await_checkpoint();
  }
  if (!connection_) start_new();
}

void WorkerSlot::connect(sys::Process process, LinkEnds link, std::shared_ptr<SyscallGate> gate) {
  connection_.reset();
  pending_calls_.forget_calls();
  files_.note_worker(own_worker_ = process.pid());
  if (gate->network()) gate->network()->report_to(connection_log_, process.pid());
  // A child can keep the channel through a raw clone, and must not be taken for the worker.
  const pid_t only_sender = pool_.grants_processes() ? process.pid() : 0;
  if (only_sender != 0) sys::ask_for_senders(link.channel.get());
  monitor_->adopt(std::move(process), std::move(link.control), std::move(gate));
  connection_ = Connection{std::move(link.channel),
                           {std::move(link.standard_output), std::move(link.standard_error)},
                           only_sender};
}

std::shared_ptr<SyscallGate> WorkerSlot::make_gate(FreshWorker& worker) {
  confine::Grants grants = confine::own_grants(workspace_, private_folder_, pool_.grants_shell());
  grants.write = settings_.policy.write;
  const auto view = std::make_shared<const confine::CallerView>(grants, pool_.has_own_mounts());
  const bool processes = pool_.grants_processes();
  return pool_.supervisor().make<SyscallGate>(
      worker.process.pid(), std::move(worker.listener),
      SyscallGate::Terms{processes, MetadataCalls(view, processes),
                         pool_.make_broker(view, private_folder_), pool_.grants_shell(),
                         pool_.hides_files()});
}

void WorkerSlot::start_new() {
  for (int attempt = 1;; ++attempt) {
    try {
      FreshWorker fresh = pool_.launcher().take_worker();
      auto gate = make_gate(fresh);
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
                                      settings_.jobs,
                                      private_folder_});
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
  if (connection_ && pool_.grants_shell()) {
    for (sys::Fd& stream : connection_->streams) drain_->take(std::move(stream));
  }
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
  due_promotion_ = wire::Promotion::kRollback;
  try {
    const auto failure = promote();
    if (failure) deferred_.warn({"rollback_failed", "The rollback failed: " + *failure + "."});
    return !failure;
  } catch (const std::system_error&) {
    return true;
  }
}

std::optional<std::string> WorkerSlot::promote() {
  if (const auto& fault = files_.restore_fault()) {
    return "the saved state may disagree with its open files (" + *fault + ")";
  }
  // Threads go on at once, so they too must not meet the killed worker's locks.
  if (monitor_->standby_contents().threads > 0) {
    monitor_->await_killed_worker(sys::Clock::now() + kWriterExitWait);
  }
  wire::Link link;
  files_.send_repairs(link.near.control.get());
  try {
    auto promoted = monitor_->promote(link.far, *std::exchange(due_promotion_, std::nullopt));
    if (!promoted) return "the saved state's process has been killed";
    link.far = {};
    take_over(std::move(*promoted), std::move(link.near));
    return std::nullopt;
  } catch (const std::exception& fault) {
    return fault.what();
  }
}

void WorkerSlot::promote_or_lose() {
  if (const auto failure = promote()) {
    discard();
    deferred_.lose({"the session could not go back (" + *failure + ")"});
  }
}

void WorkerSlot::take_over(Monitor::PromotedStandby promoted, LinkEnds link) {
  connect(std::move(promoted.standby.process), std::move(link), std::move(promoted.gate));
  files_.set_repairs({});
  // A restore has told of these already.
  if (promoted.reason != wire::Promotion::kRestore) {
    for (std::string& warning : promotion_warnings(promoted.standby.contents, promoted.reason)) {
      deferred_.warn({"not_in_checkpoint", std::move(warning)});
    }
  }
  renew_standby(true);
}

void WorkerSlot::close() {
  drop_copy();
  connection_.reset();
  drain_->close();
  if (const auto parent = std::exchange(frozen_parent_, {}).lock()) parent->thaw_jobs();
}

void WorkerSlot::discard() {
  drop_copy();
  files_.note_worker(own_worker_ = 0);
  monitor_->release();
  connection_.reset();
  state_.keep_only_setup();
}

}  // namespace stepbox::host
