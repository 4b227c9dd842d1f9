#include "host/session/session.h"

#include <stdexcept>

#include "host/session/explain.h"

namespace stepbox::host {

Session::Session(std::shared_ptr<Pool> pool, SessionSettings settings,
                 std::shared_ptr<Workspace> workspace, DiskMeter::Origin disk)
    : pool_(std::move(pool)),
      settings_(std::move(settings)),
      workspace_path_(workspace->path()),
      worker_(*pool_, settings_, *workspace, state_, deferred_, std::move(disk)),
      lease_(pool_->launcher().lease()),
      workspace_(std::move(workspace)) {
  for (const Protection& protection : pool_->protections()) {
    if (protection.active || !pool_->warns_of_missing_protections()) continue;
    deferred_.warn({"missing_protection",
                    "The protection \"" + protection.name + "\" is missing: " + protection.detail});
  }
  if (settings_.rollback && !pool_->can_fork()) {
    deferred_.warn({"no_rollback", std::string("Rollback is unavailable, because ") +
                                       Pool::why_no_forks() +
                                       ". A step that has to be killed resets the session."});
  }
}

std::shared_ptr<Session> Session::own(Session* session) {
  std::shared_ptr<Session> owned(session, [](const Session* ended) {
    if (!ended->pool_->is_inherited()) delete ended;
  });
  owned->pool_->enrol(owned);
  return owned;
}

std::shared_ptr<Session> Session::open(std::shared_ptr<Pool> pool, SessionSettings settings) {
  pool->require_own();
  const bool is_private = settings.workspace.empty();
  std::string path = is_private ? pool->launcher().make_folder() : settings.workspace;
  auto workspace =
      std::make_shared<Workspace>(std::move(path), is_private, pool->make_private_folder());
  DiskMeter::Origin disk{.path = workspace->path(), .private_folder = workspace->private_folder()};
  auto session =
      own(new Session(std::move(pool), std::move(settings), std::move(workspace), std::move(disk)));
  const auto in_use = session->use();
  session->worker_.start_new();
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
  checkpoints_.kill();
  worker_.monitor().close();
  if (busy_) return;
  current_.reset();
  worker_.close();
  worker_.monitor().close_descriptors();
  state_ = {};
  worker_.files().close();
  checkpoints_.close();
  restorer_.reset();
  fork_workspace_.reset();
  script_file_.reset();
  workspace_.reset();
  lease_.reset();
}

void Session::start(RequestId id, Request request) {
  validate(request, pool_->grants_processes());
  enter();
  try {
    {
      const std::lock_guard lock(cancel_mutex_);
      started_ = id;
    }
    worker_.ensure_ready();
    if (const auto* step = std::get_if<StepRequest>(&request); step != nullptr && step->script) {
      place_script(step->script->name, step->source->view());
    }
    current_.emplace(ActiveRequest::Context{*pool_, settings_, workspace_path_, state_, deferred_,
                                            worker_, restorer_.has_value()},
                     std::move(request));
    step_ = state_.history.step();
    if (restorer_) restorer_->note_worker(worker_.monitor().worker_pid());
    current_->send();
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
  if (!pool_->is_inherited()) deferred_.mark_unseen(step, state);
}

void Session::place_script(const std::string& name, std::string_view source) {
  if (restorer_ && script_file_ && script_file_->is(name, source)) return;
  script_file_.reset();
  script_file_ = std::make_shared<const ScriptFile>(workspace_path_, settings_.workspace.empty(),
                                                    name, source);
}

Event Session::next() {
  if (!current_) throw std::invalid_argument("no request is under way");
  return current_->next();
}

Outcome Session::take_outcome() {
  if (!current_ || !current_->outcome()) throw std::invalid_argument("no request has finished");
  Outcome outcome = std::move(*current_->outcome());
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
    deferred_.lose({"the host failed while it was ending the request before this one"});
    leave();
    throw;
  }
  if (current_->is_step()) mark_unseen(step_, current_->outcome()->report.state);
  return take_outcome();
}

void Session::reset() {
  const auto in_use = use();
  worker_.discard();
  deferred_.forget_loss();
  state_.history = {};
  worker_.start_new();
}

std::variant<CheckpointId, Error> Session::checkpoint() {
  const auto in_use = use();
  const sys::ScopeExit thaw([this] { worker_.monitor().thaw_jobs(); });
  auto taken = checkpoints_.take(*workspace_);
  share_workspace();  // Throws if the reason for a failure is that the session has been closed.
  return taken;
}

std::variant<std::vector<std::string>, Error> Session::restore(CheckpointId id) {
  const auto in_use = use();
  auto restored = checkpoints_.restore(id);
  step_ = state_.history.step();
  return restored;
}

void Session::discard(CheckpointId id) {
  if (!pool_->is_inherited()) checkpoints_.discard(id);
}

void Session::continue_from(std::uint32_t step, const std::map<std::uint32_t, std::string>& sources,
                            const std::vector<std::string>& warnings) {
  const auto in_use = use();
  std::map<std::uint32_t, wire::SharedBuffer> shared;
  for (const auto& [number, text] : sources) shared[number] = wire::share(wire::Buffer(text));
  state_.history.continue_from(step, shared);
  for (const std::string& warning : warnings) deferred_.warn({"loaded", warning});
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

Session::Forked Session::fork(bool is_disposable) {
  const auto in_use = use();
  if (auto refusal = worker_.prepare_fork()) return std::move(*refusal);
  SessionSettings settings = settings_;
  if (is_disposable) {
    if (!fork_workspace_) {
      fork_workspace_ = std::make_shared<ForkWorkspace>(
          workspace_->tracked(), [pool = pool_] { return pool->launcher().make_folder(); },
          limits().disk.value_or(UINT64_MAX / 4));
    }
    if (const char* obstacle = fork_workspace_->obstacle()) return fork_refusal(obstacle);
    settings.rollback = false;
  }
  return fork_with(std::move(settings), is_disposable, false);
}

Session::Forked Session::fork_to_read() {
  const auto in_use = use();
  if (auto refusal = worker_.prepare_fork(true)) return std::move(*refusal);
  SessionSettings settings = settings_;
  settings.rollback = false;
  // The fork holds both the variables and their pickle.
  if (settings.limits.memory) *settings.limits.memory *= 2;
  return fork_with(std::move(settings), false, true);
}

Session::Forked Session::fork_with(SessionSettings settings, bool is_disposable,
                                   bool is_only_read) {
  auto child =
      own(new Session(pool_, std::move(settings), workspace_, worker_.monitor().disk_origin()));
  const auto in_use = child->use();
  child->state_ = state_;
  child->state_.last_effect = Effect::kSetup;
  child->script_file_ = script_file_;
  if (is_disposable) child->restorer_.emplace(fork_workspace_);
  if (auto refusal = worker_.fork_into(child->worker_, is_only_read)) return std::move(*refusal);
  return child;
}

// File calls take no turn, so they use only what any thread may.
std::shared_ptr<Workspace> Session::share_workspace() {
  pool_->require_own();
  const std::lock_guard lock(mutex_);
  if (closed_) throw std::invalid_argument("the session is closed");
  return workspace_;
}

void Session::write_file(std::string_view path, std::string_view content) {
  share_workspace()->write_file(path, content, limits().disk);
  worker_.files().note_host_write();
}

FileReader Session::open_file(std::string_view path) {
  return share_workspace()->open_file(path, limits().value_size);
}

std::vector<std::string> Session::list_files() { return share_workspace()->list_files(); }

}  // namespace stepbox::host
