#include "host/process/process_tree.h"

#include <csignal>

namespace stepbox::host {
namespace {

// In this much CPU time, code can take some tens of megabytes that only a reading sees.
constexpr std::chrono::milliseconds kCpuBetweenReadings{5};

}  // namespace

std::shared_ptr<Children> ProcessTree::take_jobs_for(const std::shared_ptr<SyscallGate>& gate) {
  const bool are_waiting = gate == gate_ && !worker_ && children_ && children_->is_sparing_jobs();
  return are_waiting ? std::exchange(children_, nullptr) : nullptr;
}

void ProcessTree::adopt(sys::Process worker, std::shared_ptr<SyscallGate> gate,
                        std::shared_ptr<Children> jobs) {
  gate_ = std::move(gate);
  worker_ = std::move(worker);
  frozen_ = false;
  reading_ = {};
  cpu_at_reading_ = {};
  // A promoted standby is starting its threads, under the allowance that it was given for that.
  if (const auto member = gate_->group().owner_of(worker_.pid())) allowance_ = member->allowance;
  children_ = jobs;
  gate_->group().admit(worker_.pid(), allowance_);
  children_ = gate_->open_for(worker_.pid(), std::move(jobs));
  meter_ = std::make_shared<TreeMeter>(worker_.pid(), children_);
  gauge_ = sys::MemoryGauge(worker_.pid());
}

void ProcessTree::allow(const Limits& limits) {
  const ProcessGroup::Allowance wanted{limits.threads, limits.processes};
  if (std::exchange(allowance_, wanted) == wanted || !worker_) return;
  gate_->group().admit(worker_.pid(), allowance_);
}

void ProcessTree::freeze() {
  frozen_ = true;
  worker_.signal(SIGSTOP);
  if (!children_) return;
  children_->freeze();
  gate_->catch_up_with(children_);
}

void ProcessTree::rest() {
  if (!keeps_jobs()) {
    freeze();
    return;
  }
  frozen_ = true;
  if (children_) children_->note_worker_rests();
  worker_.signal(SIGSTOP);
}

void ProcessTree::thaw() {
  if (!std::exchange(frozen_, false)) return;
  if (children_) children_->thaw();
  worker_.signal(SIGCONT);
}

void ProcessTree::refreeze() {
  if (frozen_) rest();
}

void ProcessTree::kill() {
  worker_.kill();
  if (!children_ || !worker_) return;
  children_->kill();
  gate_->catch_up_with(children_);
}

void ProcessTree::kill_step() {
  if (!keeps_jobs() || !children_ || !worker_) {
    kill();
    return;
  }
  // First, so that the gate never finds a job without a worker.
  children_->kill_all_but_jobs();
  worker_.kill();
  gate_->catch_up_with(children_);
}

void ProcessTree::release(bool are_spared) {
  if (!worker_) return;
  worker_.kill();
  gate_->group().dismiss(worker_.pid());
  released_ = std::exchange(worker_, {});
  gauge_ = {};
  frozen_ = false;
  if (!children_ || are_spared) return;
  children_->kill();
  gate_->end_in_background(children_);
}

void ProcessTree::forget_group() {
  children_.reset();
  gate_.reset();
}

std::optional<std::uint64_t> ProcessTree::with_reading(std::optional<std::uint64_t> workers) const {
  if (!workers) return std::nullopt;
  return *workers + reading_.buffers + reading_.child_memory;
}

sys::Duration ProcessTree::present_cpu_time() const {
  return worker_.cpu_time() +
         (children_ && !keeps_jobs() ? children_->cpu_time() : sys::Duration::zero());
}

std::vector<pid_t> ProcessTree::child_threads() const {
  return children_ ? children_->live_threads() : std::vector<pid_t>{};
}

void ProcessTree::note(const TreeReading& reading) {
  reading_ = reading;
  cpu_at_reading_ = cpu_time();
  gauge_.forget();
}

bool ProcessTree::is_reading_overdue(sys::Duration cpu) const {
  return reading_.buffers + reading_.child_memory > 0 || may_have_children() ||
         cpu - cpu_at_reading_ > kCpuBetweenReadings;
}

bool ProcessTree::is_runnable() const {
  const auto facts = sys::read_facts(worker_.pid());
  return (facts && facts->state == 'R') || reading_.has_runnable_child;
}

}  // namespace stepbox::host
