#pragma once

#include <atomic>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <system_error>

#include "host/session/session.h"
#include "stepbox/session.h"

namespace stepbox::api {

// Does `action`. A failed system call becomes a SandboxError.
template <class Action>
auto guarded(Action action) {
  try {
    return action();
  } catch (const std::system_error& error) {
    const bool is_out_of_descriptors = error.code() == std::errc::too_many_files_open;
    throw SandboxError(std::string(error.what()) +
                       (is_out_of_descriptors ? ". Close some sessions, or raise ulimit -n." : ""));
  }
}

// Drives the engine for one Session: takes turns, and serves tool calls and live output.
class SessionDriver {
 public:
  using OutputCallback = decltype(SessionOptions::on_output);

  SessionDriver(std::shared_ptr<host::Session> engine, OutputCallback on_output)
      : engine(std::move(engine)), on_output(std::move(on_output)) {}
  ~SessionDriver();

  // Makes other threads wait for the session, and refuses its own tools, which would hang.
  class Turn {
   public:
    explicit Turn(SessionDriver& session);
    Turn(const Turn&) = delete;
    ~Turn();

   private:
    SessionDriver& session_;
  };

  // Sees the request that has been started to its end. The caller holds a Turn.
  host::Outcome await(const Limits& limits);

  const std::shared_ptr<host::Session> engine;
  const OutputCallback on_output;
  std::atomic<host::RequestId> last_request = 0;
  // Changed under a Turn. Shared with forks, and with calls that outlive their step.
  std::shared_ptr<const Tools> tools = std::make_shared<const Tools>();

 private:
  void serve(host::ToolRequest request, std::uint64_t max_size);

  std::mutex turn_;
  // The number of the Turn that is held, unique in the process, or 0.
  std::atomic<std::uint64_t> turn_number_ = 0;
  // Each waits for its thread when it is destroyed.
  std::list<std::future<void>> helpers_;
};

// The memory that one value from the worker may take.
std::uint64_t room_for_value(const Limits& limits);

}  // namespace stepbox::api
