#include "host/process/output_drain.h"

#include <poll.h>
#include <unistd.h>

#include <array>

namespace stepbox::host {
namespace {

// By the clock, so that a job that prints without end is slowed and the supervisor is not.
constexpr std::chrono::milliseconds kDrainPeriod{25};
// The code could keep any number of them open.
constexpr std::size_t kMostDrained = 128;

}  // namespace

void OutputDrain::take(sys::Fd pipe) {
  pollfd state{pipe.get(), 0, 0};
  if (::poll(&state, 1, 0) > 0) return;
  const std::lock_guard lock(mutex_);
  if (pipes_.empty()) supervisor_.schedule(*this, sys::Clock::now() + kDrainPeriod);
  if (pipes_.size() == kMostDrained) pipes_.pop_front();
  pipes_.push_back(std::move(pipe));
}

void OutputDrain::close() {
  const std::lock_guard lock(mutex_);
  pipes_.clear();
}

void OutputDrain::on_due(sys::Instant now) {
  const std::lock_guard lock(mutex_);
  std::array<char, std::size_t{64} << 10> dropped;
  std::erase_if(pipes_, [&](const sys::Fd& pipe) {
    return ::read(pipe.get(), dropped.data(), dropped.size()) == 0;
  });
  if (!pipes_.empty()) supervisor_.schedule(*this, now + kDrainPeriod);
}

}  // namespace stepbox::host
