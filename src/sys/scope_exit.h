#pragma once

#include <utility>

namespace stepbox::sys {

// Calls `action` as it goes out of scope, like std::experimental::scope_exit.
template <class Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ~ScopeExit() { action_(); }

 private:
  Action action_;
};

}  // namespace stepbox::sys
