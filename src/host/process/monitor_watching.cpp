// Monitor: what the supervisor's thread does.

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "host/process/help.h"
#include "host/process/monitor.h"
#include "sys/packets.h"

namespace stepbox::host {
namespace {

// Per wake-up, so that a flood from one worker cannot keep the thread from the others.
constexpr int kNoticesAtOnce = 8;

// A pipe has 64 KiB of pages, and writes that do not fit together leave up to half of each unused.
constexpr int kMaybeFull = 32 << 10;

int unread_bytes(int fd) {
  int count = 0;
  return fd >= 0 && ::ioctl(fd, FIONREAD, &count) == 0 ? count : 0;
}

// Whether the worker has a message unread, or an output pipe that may be full.
bool holds_up_worker(const Backlog& backlog) {
  return backlog.is_sending || unread_bytes(backlog.channel) > 0 ||
         std::ranges::any_of(backlog.streams,
                             [](int fd) { return unread_bytes(fd) >= kMaybeFull; });
}

}  // namespace

void Monitor::on_ready(int tag) {
  const std::lock_guard lock(mutex_);
  // A dying worker's last notice says where it stood.
  read_notices();
  if (tag == kWorkerEnded && tree_ && tree_.worker().ended()) on_worker_death();
}

void Monitor::read_notices() {
  for (int count = 0; control_ && count < kNoticesAtOnce; ++count) {
    wire::Notice notice;
    const bool always_helps = tree_.gate() && tree_.gate()->hides_files();
    sys::Packet packet =
        sys::receive_packet(control_.get(), std::as_writable_bytes(std::span(&notice, 1)),
                            always_helps || checkpointer_.is_under_way() ? 1 : 0, MSG_DONTWAIT);
    if (packet.size < 0 && errno == EAGAIN) return;
    // An empty message has a sender, and the end has none.
    if (packet.size <= 0 && packet.sender == 0) {
      control_watch_ = {};
      return;
    }
    if (static_cast<std::size_t>(packet.size) != sizeof notice) continue;
    if (always_helps && notice.kind >= wire::NoticeKind::kNeedsDescriptorName) {
      give_help(tree_.worker(), notice, packet);
    } else if (checkpointer_.is_under_way()) {
      if (checkpointer_.hear(notice, std::move(packet))) conclude_checkpoint();
    } else if (in_step() && packet.sender == tree_.worker().pid()) {
      if (notice.kind == wire::NoticeKind::kSample) {
        last_sample_ = notice;
        changed_.notify_all();
      }
      advance(step_event::Heard{notice});
    }
  }
}

void Monitor::on_worker_death() {
  worker_watch_ = {};
  if (checkpointer_.is_under_way()) conclude_checkpoint();
  if (in_step()) {
    advance(step_event::WorkerDied{});
  } else if (tree_) {
    lose_worker("the session's process was killed between steps");
  }
}

void Monitor::on_due(sys::Instant now) {
  const std::lock_guard lock(mutex_);
  if (step_.phase == StepPhase::kRunning) {
    watch_step(now);
  } else if (in_step()) {
    advance(
        step_event::TimePassed{step_.phase == StepPhase::kUnwinding && budget_.memory_runs_away()});
  } else if (!checkpointer_.is_under_way()) {
    if (tree_) watch_idleness(now);
  } else if (const auto next = checkpointer_.check(now)) {
    supervisor_.schedule(*this, *next);
  } else {
    conclude_checkpoint();
  }
}

// The next check may never have been scheduled, so the code must not go on.
void Monitor::on_failure(const char* what) {
  const std::lock_guard lock(mutex_);
  tree_.kill();
  reading_tree_ = false;
  if (in_step()) {
    advance(step_event::Aborted{{Cause::kUnsupervised}});
    step_.stop->detail = what;
  } else if (tree_) {
    if (checkpointer_.is_under_way()) conclude_checkpoint();
    lose_worker(std::string("the host failed to watch the session's process (") + what +
                "), and killed it");
  }
}

void Monitor::on_resumed(sys::Instant since, sys::Instant now) {
  const std::lock_guard lock(mutex_);
  if (in_step()) {
    budget_.discount(since, now);
    step_.deadline += now - since;
  }
  tree_.refreeze();
  checkpointer_.resume(now - since);
}

void Monitor::watch_step(sys::Instant now) {
  if (unattended_) budget_.set_held_up(holds_up_worker(*unattended_), now);
  if (auto stop = budget_.check(now)) {
    want_stop(std::move(*stop));
    return;
  }
  supervisor_.schedule(*this, budget_.next_check(now));
  if (budget_.limits().disk && !looking_at_disk_) watch_disk();
  if (!reading_tree_ && now >= tree_.reading().next_due) watch_tree();
}

void Monitor::watch_tree() {
  supervisor_.in_background(
      *this, [this, step = disk_->step(), meter = tree_.meter(), limit = budget_.limits().memory] {
        const TreeReading reading = meter->take(limit);
        const std::lock_guard lock(mutex_);
        reading_tree_ = false;
        if (step != disk_->step()) return;
        tree_.note(reading);
        if (reading.buffers + reading.child_memory == 0 || step_.phase != StepPhase::kRunning)
          return;
        if (auto stop = budget_.check_memory_after_step()) want_stop(std::move(*stop));
      });
  reading_tree_ = true;
}

void Monitor::watch_disk() {
  supervisor_.in_background(*this, [this, step = disk_->step(), children = tree_.child_threads()] {
    std::optional<Stop> stop;
    try {
      if (const auto growth = disk_->look_during(step, children)) stop = {Cause::kDisk, *growth};
    } catch (const std::exception& fault) {
      stop = {.cause = Cause::kUnsupervised, .detail = fault.what()};
    }
    const std::lock_guard lock(mutex_);
    looking_at_disk_ = false;
    if (stop && step == disk_->step()) want_stop(std::move(*stop));
  });
  looking_at_disk_ = true;
}

void Monitor::become_idle(std::uint64_t saved_memory) {
  supervisor_.schedule(*this, idle_.start(sys::Clock::now(), saved_memory));
}

void Monitor::watch_idleness(sys::Instant now) {
  const sys::Process& standby = checkpointer_.standby();
  const IdleWatch::Culprit culprit = idle_.check(tree_, standby, now);
  if (culprit == IdleWatch::Culprit::kWorker) {
    lose_worker("the session's process ran between steps, when it must be frozen, and was killed");
    return;
  }
  if (culprit == IdleWatch::Culprit::kStandby || (standby && standby.ended())) {
    checkpointer_.kill_standby();
  }
  if (tree_.keeps_jobs() && tree_.may_have_children()) jobs_->wake();
  supervisor_.schedule(*this, idle_.next_check());
}

}  // namespace stepbox::host
