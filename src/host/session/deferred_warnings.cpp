#include "host/session/deferred_warnings.h"

#include <algorithm>
#include <utility>

#include "host/session/explain.h"

namespace stepbox::host {
namespace {

Warning kept_unseen() {
  return {"unseen_step",
          "An earlier step was cancelled, but it had run in part or in whole, and what it did is "
          "kept. Check any variables that it changed."};
}

}  // namespace

Error Loss::error() const { return explain(describe_loss(reason), state, {}); }

void DeferredWarnings::warn(Warning warning) {
  const std::lock_guard lock(mutex_);
  waiting_.warnings.push_back(std::move(warning));
}

void DeferredWarnings::withdraw(const Warning& warning) {
  const std::lock_guard lock(mutex_);
  std::erase(waiting_.warnings, warning);
}

void DeferredWarnings::lose(Loss loss) {
  const std::lock_guard lock(mutex_);
  waiting_.loss = std::move(loss);
}

std::optional<Loss> DeferredWarnings::loss() {
  const std::lock_guard lock(mutex_);
  return waiting_.loss;
}

void DeferredWarnings::forget_loss() {
  const std::lock_guard lock(mutex_);
  waiting_.loss.reset();
  std::erase(waiting_.warnings, kept_unseen());
  handed_ = {};
}

std::optional<Loss> DeferredWarnings::take_loss(std::uint32_t step) {
  const std::lock_guard lock(mutex_);
  handed_to_ = step;
  handed_ = {.loss = std::exchange(waiting_.loss, std::nullopt)};
  return handed_.loss;
}

std::vector<Warning> DeferredWarnings::take_warnings(std::uint32_t step) {
  const std::lock_guard lock(mutex_);
  handed_to_ = step;
  handed_.warnings = std::exchange(waiting_.warnings, {});
  return handed_.warnings;
}

void DeferredWarnings::mark_unseen(std::uint32_t step, State state) {
  const std::lock_guard lock(mutex_);
  std::vector<Warning>& warnings = waiting_.warnings;
  if (step == handed_to_) {
    const News unseen = std::exchange(handed_, {});
    warnings.insert(warnings.begin(), unseen.warnings.begin(), unseen.warnings.end());
    if (!waiting_.loss) waiting_.loss = unseen.loss;
  }
  if (state == State::kReset && !waiting_.loss) {
    waiting_.loss = Loss{"the step before it was cancelled and could not be rolled back"};
  } else if (state == State::kKept && std::ranges::count(warnings, kept_unseen()) == 0) {
    warnings.push_back(kept_unseen());
  }
}

}  // namespace stepbox::host
