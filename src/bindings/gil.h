#pragma once

#include "sys/scope_exit.h"
#include "values/python.h"

#include <memory>

namespace stepbox::bindings {

template <class Action>
auto without_gil(Action action) {
  const sys::ScopeExit take_back([thread = PyEval_SaveThread()] {
    py::hang_if_ended([thread] { PyEval_RestoreThread(thread); });
  });
  return action();
}

// A share in a pool or a session. Giving up the last one waits for processes and removes a
// workspace, and the collector may do that on any thread, so it happens without the GIL.
template <class Engine>
class Share : public std::shared_ptr<Engine> {
 public:
  Share() = default;
  Share(std::shared_ptr<Engine> engine) : std::shared_ptr<Engine>(std::move(engine)) {}
  Share(Share&&) noexcept = default;
  ~Share() {
    if (*this) without_gil([this] { this->reset(); });
  }
};

}  // namespace stepbox::bindings
