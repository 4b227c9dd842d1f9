#include "stepbox/checkpoint.h"

#include "api/session_driver.h"

namespace stepbox {

struct api::CheckpointState {
  std::weak_ptr<host::Session> engine;
  host::CheckpointId id = 0;
  std::shared_ptr<const Tools> tools;

  ~CheckpointState() {
    if (const auto session = engine.lock()) session->discard(id);
  }
};

Checkpoint::Checkpoint(std::unique_ptr<api::CheckpointState> state) : state_(std::move(state)) {}
Checkpoint::Checkpoint(Checkpoint&& other) noexcept = default;
Checkpoint& Checkpoint::operator=(Checkpoint&& other) noexcept = default;
Checkpoint::~Checkpoint() = default;

void Checkpoint::discard() { state_.reset(); }

Checkpoint Session::checkpoint() {
  api::SessionDriver& session = state();
  const api::SessionDriver::Turn turn(session);
  const auto taken = api::guarded([&] { return session.engine->checkpoint(); });
  if (const auto* error = std::get_if<Error>(&taken)) throw StepError(*error);
  return Checkpoint(std::unique_ptr<api::CheckpointState>(
      new api::CheckpointState{session.engine, std::get<0>(taken), session.tools}));
}

std::vector<std::string> Session::restore(const Checkpoint& checkpoint) {
  api::SessionDriver& session = state();
  const api::CheckpointState* const kept = checkpoint.state_.get();
  if (kept == nullptr) throw std::invalid_argument("the checkpoint has been discarded");
  if (kept->engine.lock() != session.engine) {
    throw std::invalid_argument("the checkpoint is of another session");
  }
  const api::SessionDriver::Turn turn(session);
  auto restored = api::guarded([&] { return session.engine->restore(kept->id); });
  if (const auto* error = std::get_if<Error>(&restored)) throw StepError(*error);
  session.tools = kept->tools;
  return std::get<0>(std::move(restored));
}

}  // namespace stepbox
