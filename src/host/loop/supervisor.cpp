#include "host/loop/supervisor.h"

#include <sys/epoll.h>

#include <array>
#include <stdexcept>

namespace stepbox::host {
namespace {

constexpr int kTagBits = 8;
constexpr std::uint64_t kTimerKey = 0;
constexpr std::uint64_t kSuspensionKey = 1;

void add_to_epoll(int epoll, int fd, std::uint64_t key) {
  epoll_event event{.events = EPOLLIN, .data = {.u64 = key}};
  sys::check(::epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
}

template <class Call>
void guarded(EventHandler& handler, const Call& call) noexcept {
  try {
    try {
      call();
    } catch (const std::exception& fault) {
      handler.on_failure(fault.what());
    }
  } catch (...) {
    return;  // on_failure kills before it does anything that can fail.
  }
}

}  // namespace

Supervisor::Supervisor()
    : epoll_(std::make_shared<sys::Fd>(
          sys::check(::epoll_create1(EPOLL_CLOEXEC), "make an epoll set"))) {
  add_to_epoll(epoll_->get(), timer_.emplace().fd(), kTimerKey);
  add_to_epoll(epoll_->get(), suspension_.emplace().fd(), kSuspensionKey);
  thread_ = start_thread("stepbox", [this] { run(); });
}

void Supervisor::stop() {
  std::unique_lock lock(mutex_);
  if (stopping_.exchange(true)) return;
  timer_->set(timer_due_ = sys::Instant{});
  lock.unlock();
  thread_.join();
  background_.stop();
  lock.lock();
  timer_.reset();
  suspension_.reset();
  epoll_.reset();
}

void Supervisor::enrol(const std::shared_ptr<EventHandler>& handler) {
  const std::lock_guard lock(mutex_);
  if (handlers_.size() >= next_purge_) {
    std::erase_if(handlers_, [](const auto& entry) { return entry.second.expired(); });
    next_purge_ = 2 * handlers_.size() + 16;
  }
  handler->id_ = ++last_id_;
  handlers_.emplace(handler->id_, handler);
}

Watch Supervisor::watch(const EventHandler& handler, int fd, int tag) {
  const std::lock_guard lock(mutex_);
  if (stopping_) throw std::invalid_argument("the pool is closed");
  add_to_epoll(epoll_->get(), fd, handler.id_ << kTagBits | static_cast<unsigned>(tag));
  return {&handler, [epoll = epoll_, fd](const void* /*unused*/) {
            ::epoll_ctl(epoll->get(), EPOLL_CTL_DEL, fd, nullptr);
          }};
}

void Supervisor::set_timer(sys::Instant due) {
  timer_->set(timer_due_ = due);
  suspension_->expect_tick(due);
}

void Supervisor::schedule(EventHandler& handler, sys::Instant due) {
  const std::lock_guard lock(mutex_);
  if (auto entry = agenda_.extract({handler.due_, handler.id_})) {
    entry.value().first = due;
    agenda_.insert(std::move(entry));
  } else {
    agenda_.emplace(due, handler.id_);
  }
  handler.due_ = due;
  // Setting a timer wakes nobody, so a short step never involves this thread.
  if (due < timer_due_ && !stopping_) set_timer(due);
}

void Supervisor::in_background(EventHandler& handler, std::function<void()> job) {
  background_.run(
      [owner = handler.shared_from_this(), job = std::move(job)] { guarded(*owner, job); });
}

std::shared_ptr<EventHandler> Supervisor::find(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = handlers_.find(id);
  return found == handlers_.end() ? nullptr : found->second.lock();
}

void Supervisor::run() {
  std::array<epoll_event, 64> events{};
  while (!stopping_) {
    const int count = ::epoll_wait(epoll_->get(), events.data(), events.size(), -1);
    for (int i = 0; i < count; ++i) {
      const std::uint64_t key = events[static_cast<std::size_t>(i)].data.u64;
      if (key == kTimerKey) {
        call_due_handlers();
      } else if (key == kSuspensionKey) {
        hear_of_suspension(sys::Clock::now());
      } else if (const auto handler = find(key >> kTagBits)) {
        guarded(*handler,
                [&] { handler->on_ready(static_cast<int>(key & ((1U << kTagBits) - 1))); });
      }
    }
  }
}

// Sets the timer once no handler is left. Until then it stays in the past, so that the handlers'
// calls of schedule() cost no system call.
std::shared_ptr<EventHandler> Supervisor::take_due_handler(sys::Instant now) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return nullptr;
  while (!agenda_.empty() && agenda_.begin()->first < now) {
    const auto found = handlers_.find(agenda_.extract(agenda_.begin()).value().second);
    if (found == handlers_.end()) continue;
    if (auto handler = found->second.lock()) return handler;
  }
  set_timer(agenda_.empty() ? sys::kNever : agenda_.begin()->first);
  return nullptr;
}

void Supervisor::hear_of_suspension(sys::Instant now) {
  while (const auto since = suspension_->take_report(now)) {
    for (auto handler = first_after(0); handler; handler = first_after(handler->id_)) {
      guarded(*handler, [&] { handler->on_resumed(*since, now); });
    }
  }
}

std::shared_ptr<EventHandler> Supervisor::first_after(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  for (auto entry = handlers_.upper_bound(id); entry != handlers_.end(); ++entry) {
    if (auto handler = entry->second.lock()) return handler;
  }
  return nullptr;
}

// The clock is read before the keeper's report, so no handler is given a time that includes a
// suspension of which it has not heard.
void Supervisor::call_due_handlers() {
  const sys::Instant now = sys::Clock::now();
  hear_of_suspension(now);
  while (const auto handler = take_due_handler(now)) {
    guarded(*handler, [&] { handler->on_due(now); });
  }
}

}  // namespace stepbox::host
