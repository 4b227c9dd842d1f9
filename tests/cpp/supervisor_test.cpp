#include "host/loop/supervisor.h"

#include <gtest/gtest.h>

#include <future>
#include <vector>

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

struct Handler : EventHandler {
  Handler(Supervisor& /*supervisor*/, std::function<void()> action) : action(std::move(action)) {}

  void on_ready(int /*tag*/) override {}
  void on_due(sys::Instant /*now*/) override { action(); }
  void on_failure(const char* what) override { failure.set_value(what); }

  std::function<void()> action;
  std::promise<std::string> failure;
};

template <class Value>
bool arrives(std::promise<Value>& promise) {
  return promise.get_future().wait_for(30s) == std::future_status::ready;
}

TEST(Supervisor, CallsEachLivingHandlerAtItsLatestTime) {
  std::vector<int> calls;
  std::promise<void> done;
  Supervisor supervisor;
  const auto first = supervisor.make<Handler>([&] { calls.push_back(1); });
  auto gone = supervisor.make<Handler>([&] { calls.push_back(2); });
  const auto put_off = supervisor.make<Handler>([&] { calls.push_back(3); });
  const auto last = supervisor.make<Handler>([&] { done.set_value(); });
  // On the supervisor's own thread, so that none is called before all are set.
  const auto planner = supervisor.make<Handler>([&] {
    const sys::Instant now = sys::Clock::now();
    supervisor.schedule(*put_off, now);
    supervisor.schedule(*put_off, now + 3ms);
    supervisor.schedule(*last, now + 4ms);
    supervisor.schedule(*gone, now + 2ms);
    supervisor.schedule(*first, now + 1ms);
    gone.reset();
  });
  supervisor.schedule(*planner, sys::Clock::now());
  ASSERT_TRUE(arrives(done));
  EXPECT_EQ(calls, (std::vector{1, 3}));
}

TEST(Supervisor, AnExceptionReachesOnlyItsHandler) {
  std::promise<void> done;
  Supervisor supervisor;
  const auto fail = [] { throw std::runtime_error("no room"); };
  const auto in_loop = supervisor.make<Handler>(fail);
  const auto in_background = supervisor.make<Handler>(fail);
  const auto bystander = supervisor.make<Handler>([&] { done.set_value(); });
  supervisor.schedule(*in_loop, sys::Clock::now());
  supervisor.in_background(*in_background, fail);
  EXPECT_EQ(in_loop->failure.get_future().get(), "no room");
  EXPECT_EQ(in_background->failure.get_future().get(), "no room");
  supervisor.schedule(*bystander, sys::Clock::now());
  EXPECT_TRUE(arrives(done));
}

TEST(Supervisor, AStalledJobDelaysNoTimerAndNoOtherJob) {
  std::promise<void> release;
  std::promise<void> timer;
  std::promise<void> job;
  Supervisor supervisor;
  const auto handler = supervisor.make<Handler>([&] { timer.set_value(); });
  supervisor.in_background(*handler, [stalled = release.get_future().share()] { stalled.wait(); });
  supervisor.in_background(*handler, [&] { job.set_value(); });
  supervisor.schedule(*handler, sys::Clock::now());
  EXPECT_TRUE(arrives(timer));
  EXPECT_TRUE(arrives(job));
  release.set_value();
}

TEST(BackgroundThreads, AJobThatIsGivenAfterStopDoesNotRunUnderItsCallersLock) {
  std::thread::id runner;
  {
    BackgroundThreads threads;
    threads.stop();
    threads.run([&] { runner = std::this_thread::get_id(); });
  }
  EXPECT_NE(runner, std::thread::id());
  EXPECT_NE(runner, std::this_thread::get_id());
}

TEST(BackgroundThreads, StopWaitsForTheJobsThatJobsGive) {
  BackgroundThreads threads;
  int runs = 0;
  std::function<void()> job = [&] {
    if (++runs < 50) threads.run(job);
  };
  threads.run(job);
  threads.stop();
  EXPECT_EQ(runs, 50);
}

}  // namespace
}  // namespace stepbox::host
