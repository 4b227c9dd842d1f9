#pragma once

#include "values/python.h"

#include <memory>
#include <optional>

#include "values/codec.h"
#include "wire/terms.h"
#include "worker/cpython/guest.h"
#include "worker/runtime/channel.h"
#include "worker/runtime/state.h"

namespace stepbox::worker {

// What a worker holds for its session. The template makes it, so that a new worker need not.
struct Session {
  // The worker's one session. The functions that the code calls find it here.
  static Session& current() {
    // Never destroyed: a worker ends without finalising Python.
    static auto* const session = new Session();
    return *session;
  }

  std::uint64_t max_value_size() const {
    return state.limits.value_size.value_or(values::kUnbounded);
  }

  // Waits for the reply whose id `send` gives, which is called without the GIL.
  template <class Send>
  wire::Frame await_reply(Send send) const {
    for (std::optional<std::uint64_t> id;;) {
      {
        const WithoutGil unlocked;
        if (!id) id = send();
        if (auto reply = channel->await_reply(*id)) return std::move(*reply);
      }
      if (PyErr_CheckSignals() < 0) {
        channel->forget_call(*id);
        throw py::Error();
      }
    }
  }

  py::Ref globals = guest_function("startup", "make_namespace")();
  py::Ref converter = guest_function("tools.registry", "converter");
  std::unique_ptr<Channel> channel = std::make_unique<Channel>();
  wire::Dialect dialect;
  bool is_notebook = false;
  // This process is a copy that did not get the threads of its original.
  bool has_lost_threads = false;
  // Of the current step.
  std::optional<wire::Buffer> answer;

  // From stepbox._guest, for every step.
  py::Ref add_source = guest_function("step.sources", "add");
  py::Ref keep_source = guest_function("step.sources", "keep");
  py::Ref drop_source = guest_function("step.sources", "drop");
  py::Ref enable_notebook = guest_function("notebook.mode", "enable");
  py::Ref end_outputs = guest_function("display.entry", "end_step");
};

// An answer to the host.
struct Reply {
  wire::Done done;
  wire::Buffer value;
};

}  // namespace stepbox::worker
