#include "host/loop/background.h"

#include <pthread.h>

#include <csignal>
#include <utility>

#include "sys/scope_exit.h"

namespace stepbox::host {
namespace {

constexpr std::chrono::seconds kIdleLife{1};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t previous;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &previous);
  const sys::ScopeExit unblock([&] { ::pthread_sigmask(SIG_SETMASK, &previous, nullptr); });
  return std::thread([name, body = std::move(body)] {
    ::pthread_setname_np(::pthread_self(), name);
    body();
  });
}

BackgroundThreads::BackgroundThreads() {
  const std::lock_guard lock(mutex_);
  add_thread();
}

void BackgroundThreads::add_thread() {
  std::list<std::thread> fresh(1);
  fresh.front() = start_thread("stepbox-io", [this, self = fresh.begin()] { serve(self); });
  threads_.splice(threads_.end(), fresh);
  ++idle_;
}

void BackgroundThreads::run(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  try {
    if (jobs_.size() >= idle_) add_thread();
  } catch (const std::exception&) {
    // Until stop(), the job can wait for one of the threads that there are.
    if (stopping_) throw;
  }
  jobs_.push_back(std::move(job));
  work_.notify_one();
}

void BackgroundThreads::serve(std::list<std::thread>::iterator self) {
  std::unique_lock lock(mutex_);
  const auto is_wanted = [&] { return stopping_ || !jobs_.empty(); };
  for (;;) {
    if (self == threads_.begin()) {
      work_.wait(lock, is_wanted);
    } else if (!work_.wait_for(lock, kIdleLife, is_wanted)) {
      break;
    }
    --idle_;
    if (jobs_.empty()) return;
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    ++idle_;
  }
  --idle_;
  std::thread earlier = std::exchange(retired_, std::move(*self));
  threads_.erase(self);
  lock.unlock();
  if (earlier.joinable()) earlier.join();
}

void BackgroundThreads::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  work_.notify_all();
  if (retired_.joinable()) threads_.push_back(std::move(retired_));
  // A job may give another, and so add a thread.
  while (!threads_.empty()) {
    std::list<std::thread> ending;
    ending.swap(threads_);
    lock.unlock();
    for (std::thread& thread : ending) thread.join();
    lock.lock();
  }
}

}  // namespace stepbox::host
