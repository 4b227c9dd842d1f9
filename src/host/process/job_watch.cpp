#include "host/process/job_watch.h"

#include <algorithm>

#include "sys/scope_exit.h"

namespace stepbox::host {
namespace {

constexpr std::chrono::milliseconds kJobCheckPeriod{20};

}  // namespace

void JobWatch::start(std::shared_ptr<Children> children, std::shared_ptr<TreeMeter> meter,
                     sys::Duration cpu_so_far) {
  const bool has_jobs = children->may_exist();
  const sys::Instant now = sys::Clock::now();
  const std::lock_guard lock(mutex_);
  watched_ =
      std::make_shared<Watched>(Watched{std::move(children), std::move(meter), cpu_so_far, now});
  if (has_jobs) supervisor_.schedule(*this, now + kJobCheckPeriod);
}

void JobWatch::wake() { supervisor_.schedule(*this, sys::Clock::now()); }

JobWatch::Pause JobWatch::finish() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Watched> jobs = std::exchange(watched_, nullptr);
  looked_.wait(lock, [&] { return !is_looking_; });
  lock.unlock();
  if (!jobs) return {};
  look(*jobs);
  jobs->children->thaw();
  jobs->pause.meter = jobs->meter;
  return std::move(jobs->pause);
}

void JobWatch::on_due(sys::Instant now) {
  const std::lock_guard lock(mutex_);
  if (!watched_) return;
  if (is_looking_) {
    supervisor_.schedule(*this, now + kJobCheckPeriod);
    return;
  }
  supervisor_.in_background(*this, [this, jobs = watched_] {
    const sys::ScopeExit done([&] {
      const std::lock_guard relock(mutex_);
      is_looking_ = false;
      looked_.notify_all();
    });
    if (const auto next = look(*jobs)) supervisor_.schedule(*this, *next);
  });
  is_looking_ = true;
}

// No look is due any more, so the jobs must not go on. The next step thaws them.
void JobWatch::on_failure(const char* /*what*/) {
  const std::lock_guard lock(mutex_);
  if (watched_) watched_->children->freeze();
}

std::optional<sys::Instant> JobWatch::look(Watched& jobs) {
  if (!jobs.children->may_exist()) return std::nullopt;
  // Jobs that only wait, as a server does, cost no reading.
  const sys::Duration cpu = jobs.children->cpu_time();
  if (std::exchange(jobs.cpu_seen, cpu) != cpu || jobs.children->has_births()) {
    try {
      if (const auto passed = measure(jobs)) end(jobs, *passed);
    } catch (const std::exception& fault) {
      end(jobs, std::string("the host could no longer measure them (") + fault.what() + ")");
    }
    // Last, since a job's end can thaw it too.
    jobs.children->keep_worker_at_rest();
  }
  const sys::Instant now = sys::Clock::now();
  const std::optional<TreeReading>& reading = jobs.pause.reading;
  const auto is_past = [](const std::optional<double>& limit, sys::Duration used) {
    return limit && used >= sys::from_seconds(*limit);
  };
  const bool is_past_cpu =
      reading && is_past(limits_.cpu_time, reading->child_cpu_time - jobs.cpu_before);
  if (is_past_cpu || is_past(limits_.total_timeout, now - jobs.since)) {
    jobs.children->freeze();
    const char* const limit = is_past_cpu ? "cpu_time" : "total_timeout";
    if (!std::exchange(jobs.is_frozen, true)) {
      jobs.pause.warnings.push_back(
          {"jobs_paused",
           std::string(
               "Background jobs were paused until this step, since they had reached Limits.") +
               limit + " after the last one.",
           limit});
    }
  }
  return std::max(now + kJobCheckPeriod, reading ? reading->next_due : now);
}

std::optional<std::string> JobWatch::measure(Watched& jobs) {
  const pid_t worker = jobs.children->worker();
  const TreeReading& reading = jobs.pause.reading.emplace(jobs.meter->take(limits_.memory));
  const std::vector<pid_t> threads = jobs.children->live_threads();
  if (threads.empty()) return std::nullopt;
  const std::uint64_t memory =
      sys::memory_in_status(sys::read_small_file(sys::proc_path(worker, "status"))).value_or(0);
  if (limits_.memory && memory + reading.child_memory + reading.buffers > *limits_.memory) {
    return "the session had grown past its memory limit (Limits.memory)";
  }
  if (disk_->look_between_steps(worker, limits_.disk, threads)) {
    return "the session's files had grown past the disk limit (Limits.disk)";
  }
  return std::nullopt;
}

void JobWatch::end(Watched& jobs, const std::string& reason) {
  jobs.children->end_all(false);
  if (jobs.pause.reading) jobs.pause.reading->child_memory = jobs.pause.reading->buffers = 0;
  if (const auto names = jobs.children->take_killed(); !names.empty()) {
    jobs.pause.warnings.push_back({"children_ended",
                                   "Before this step, the background jobs were "
                                   "ended, because " +
                                       reason + ". They were " + list_children(names) + "."});
  }
}

}  // namespace stepbox::host
