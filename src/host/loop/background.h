#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace stepbox::host {

// Starts a thread that takes no signals, since those belong to the host's own threads.
std::thread start_thread(const char* name, std::function<void()> body);

// Threads for work that can block. No job waits behind another, so a stalled file system delays
// only the session that uses it. All threads but one end when they have been idle for a while.
class BackgroundThreads {
 public:
  BackgroundThreads();
  ~BackgroundThreads() { stop(); }

  // `job` must not throw. It never runs on the caller's thread, so the caller may hold a lock that
  // the job takes. After stop(), it gets a thread that the destructor waits for.
  void run(std::function<void()> job);

  // Waits for the jobs that have been given.
  void stop();

 private:
  void add_thread();
  void serve(std::list<std::thread>::iterator self);

  std::mutex mutex_;
  std::condition_variable work_;
  std::deque<std::function<void()>> jobs_;
  std::list<std::thread> threads_;
  // The last thread that ended for lack of work. The next one to end joins it.
  std::thread retired_;
  std::size_t idle_ = 0;
  bool stopping_ = false;
};

}  // namespace stepbox::host
