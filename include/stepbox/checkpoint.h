#pragma once

#include <memory>

#include "stepbox/export.h"

namespace stepbox {

namespace api {
struct CheckpointState;
}

// A session's memory, threads and workspace as they were, from Session::checkpoint. It is freed
// when it is destroyed or discarded, and when its session is closed.
class STEPBOX_API Checkpoint {
 public:
  Checkpoint(Checkpoint&& other) noexcept;
  Checkpoint& operator=(Checkpoint&& other) noexcept;
  ~Checkpoint();

  // It takes no turn, so a tool may call it.
  void discard();

 private:
  friend class Session;
  explicit Checkpoint(std::unique_ptr<api::CheckpointState> state);

  std::unique_ptr<api::CheckpointState> state_;
};

}  // namespace stepbox
