#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "host/process/warning.h"
#include "stepbox/report.h"

namespace stepbox::host {

// Variables that went while no step's result was there to say so.
struct Loss {
  std::string reason;
  State state = State::kReset;

  Error error() const;
};

// What the next step's result has to say. It is the one way in which a session tells of anything
// that happened between results. Any thread may use it, and it takes no other lock.
class DeferredWarnings {
 public:
  void warn(Warning warning);
  // It no longer holds, if it has not been told yet.
  void withdraw(const Warning& warning);

  // Code that ran on fewer variables than the model believes could give wrong results unnoticed.
  // So after a loss, queries are refused until one step has been refused too.
  void lose(Loss loss);
  std::optional<Loss> loss();
  void forget_loss();

  // These two hand their news to the result of the step `step`.
  std::optional<Loss> take_loss(std::uint32_t step);
  std::vector<Warning> take_warnings(std::uint32_t step);

  // The result of the step `step`, which ended in `state`, has reached nobody.
  void mark_unseen(std::uint32_t step, State state);

 private:
  struct News {
    std::vector<Warning> warnings;
    std::optional<Loss> loss;
  };

  std::mutex mutex_;
  News waiting_;
  // What the latest step was handed, in case its result is not seen.
  News handed_;
  std::uint32_t handed_to_ = 0;
};

}  // namespace stepbox::host
