#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "host/loop/background.h"
#include "host/loop/suspension.h"
#include "sys/clock.h"
#include "sys/event.h"

namespace stepbox::host {

// Something that the supervisor's thread looks after. Its methods must not block: such work
// goes through Supervisor::in_background.
class EventHandler : public std::enable_shared_from_this<EventHandler> {
 public:
  virtual ~EventHandler() = default;

  // A watched descriptor is ready. A call may still arrive just after its watch has ended.
  virtual void on_ready(int tag) = 0;
  virtual void on_due(sys::Instant now) = 0;
  // One of the above has thrown, or a background job has. Whatever the handler can no longer
  // vouch for must be ended.
  virtual void on_failure(const char* what) = 0;
  // The host was stopped, and so were the workers, from `since` until `now`. It is called again,
  // with no time between the two, once the keeper has continued every process that it stopped.
  virtual void on_resumed(sys::Instant /*since*/, sys::Instant /*now*/) {}

 private:
  friend class Supervisor;
  std::uint64_t id_ = 0;
  sys::Instant due_ = sys::kNever;
};

// Keeps a descriptor watched. It must end before the descriptor closes: closing alone does not
// stop the events while a forked host holds a copy.
using Watch = std::shared_ptr<const void>;

// A pool's event loop. It enforces every limit, so none depends on the caller's thread or the GIL.
class Supervisor {
 public:
  Supervisor();
  ~Supervisor() { stop(); }

  // Ends the threads and gives up the descriptors. No handler is called after this.
  void stop();

  template <class T, class... Arguments>
  std::shared_ptr<T> make(Arguments&&... arguments) {
    auto handler = std::make_shared<T>(*this, std::forward<Arguments>(arguments)...);
    enrol(handler);
    return handler;
  }

  // `tag` is below 256.
  [[nodiscard]] Watch watch(const EventHandler& handler, int fd, int tag);

  // Replaces the handler's next call of on_due.
  void schedule(EventHandler& handler, sys::Instant due);

  // Runs `job` on another thread, and keeps `handler` alive meanwhile. After stop() it runs on the
  // caller's.
  void in_background(EventHandler& handler, std::function<void()> job);

  // Until stop().
  const SuspensionWatch& suspension() const { return *suspension_; }

 private:
  void set_timer(sys::Instant due);
  void hear_of_suspension(sys::Instant now);
  void enrol(const std::shared_ptr<EventHandler>& handler);
  std::shared_ptr<EventHandler> find(std::uint64_t id);
  std::shared_ptr<EventHandler> first_after(std::uint64_t id);
  std::shared_ptr<EventHandler> take_due_handler(sys::Instant now);
  void run();
  void call_due_handlers();

  std::shared_ptr<const sys::Fd> epoll_;
  std::optional<sys::Timer> timer_;
  std::optional<SuspensionWatch> suspension_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<EventHandler>> handlers_;
  std::size_t next_purge_ = 0;
  std::uint64_t last_id_ = 0;
  // Each handler's next call of on_due, with its id.
  std::set<std::pair<sys::Instant, std::uint64_t>> agenda_;
  sys::Instant timer_due_ = sys::kNever;
  std::atomic<bool> stopping_ = false;
  BackgroundThreads background_;
  std::thread thread_;
};

}  // namespace stepbox::host
