#include "host/process/syscall_gate.h"

#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "host/process/proc_entries.h"
#include "sys/proc_files.h"
#include "sys/process.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;
using confine::GateRequest;
namespace nr = confine::nr;

// How long a thread may take to appear in the kernel's count, or to leave it after a join.
constexpr auto kThreadSettling = 20ms;
// A promoted standby's threads run a moment before the host takes it for the worker.
constexpr auto kPromotionWait = 1s;
constexpr auto kRecheckPeriod = 1ms;
// Each takes one of the host's threads.
constexpr int kMostCallsInBackground = 4;

}  // namespace

SyscallGate::SyscallGate(Supervisor& supervisor, pid_t founder, sys::Fd listener, Terms terms)
    : supervisor_(supervisor),
      listener_(std::move(listener)),
      terms_{terms.processes && listener_, std::move(terms.metadata), std::move(terms.network),
             terms.shell, terms.hides_files},
      group_(terms_.processes ? std::nullopt : std::optional(founder),
             static_cast<bool>(listener_)) {}

std::shared_ptr<Children> SyscallGate::open_for(pid_t worker, std::shared_ptr<Children> jobs) {
  const std::lock_guard lock(mutex_);
  if (listener_ && !is_open_) watch_ = supervisor_.watch(*this, listener_.get(), 0);
  is_open_ = true;
  if (!terms_.processes) return nullptr;
  if (jobs && jobs->resume(worker)) return jobs;
  std::erase_if(trees_, [](const auto& tree) { return tree.expired(); });
  auto children = std::make_shared<Children>(worker);
  trees_.push_back(children);
  return children;
}

void SyscallGate::catch_up_with(const std::shared_ptr<Children>& children) {
  if (children->needs_scan()) {
    supervisor_.in_background(*this, [children] { children->catch_up(); });
  }
}

void SyscallGate::end_in_background(const std::shared_ptr<Children>& children) {
  supervisor_.in_background(*this, [children] { children->end_all(true); });
}

void SyscallGate::on_ready(int /*tag*/) {
  const std::lock_guard lock(mutex_);
  // Room first, so that a request is never taken and then dropped.
  undecided_.reserve(undecided_.size() + 1);
  const auto request = confine::receive_request(listener_.get());
  if (!request) {
    pollfd state{listener_.get(), POLLIN, 0};
    if (::poll(&state, 1, 0) > 0 && (state.revents & POLLHUP) != 0) watch_ = {};
    return;
  }
  // A thread waits in one call at a time, so an earlier request of its was interrupted.
  std::erase_if(undecided_,
                [&](const Waiting& old) { return old.request.caller == request->caller; });
  const Waiting& waiting = undecided_.emplace_back(Waiting{*request, sys::Clock::now()});
  if (decide(waiting, waiting.since)) {
    undecided_.pop_back();
  } else if (undecided_.size() == 1) {
    supervisor_.schedule(*this, waiting.since + kRecheckPeriod);
  }
}

void SyscallGate::on_due(sys::Instant now) {
  const std::lock_guard lock(mutex_);
  std::erase_if(undecided_, [&](const Waiting& waiting) {
    return !confine::is_still_waiting(listener_.get(), waiting.request) || decide(waiting, now);
  });
  if (!undecided_.empty()) supervisor_.schedule(*this, now + kRecheckPeriod);
}

void SyscallGate::on_failure(const char* /*what*/) {
  const std::lock_guard lock(mutex_);
  for (const Waiting& waiting : undecided_) answer(waiting.request, EAGAIN);
  undecided_.clear();
  scanning_ = false;
}

bool SyscallGate::answer(const GateRequest& request, int error) {
  confine::answer_request(listener_.get(), request, error);
  return true;
}

bool SyscallGate::allow(const GateRequest& request) {
  return confine::allow_request(listener_.get(), request);
}

std::shared_ptr<Children> SyscallGate::tree_of(pid_t thread) {
  for (const auto& tree : trees_) {
    if (auto children = tree.lock(); children && children->owns(thread)) return children;
  }
  return nullptr;
}

std::optional<SyscallGate::Caller> SyscallGate::identify(pid_t thread,
                                                         std::shared_ptr<Children> children) {
  if (children) {
    const auto worker = group_.owner_of(children->worker());
    if (!worker) return std::nullopt;
    const pid_t process = thread == worker->pid ? thread : sys::process_of(thread);
    if (process == 0) return std::nullopt;
    return Caller{process, process == worker->pid, worker->allowance, std::move(children)};
  }
  const auto member = group_.owner_of(thread);
  if (!member) return std::nullopt;
  return Caller{member->pid, true, member->allowance};
}

bool SyscallGate::decide(const Waiting& waiting, sys::Instant now) {
  const GateRequest& request = waiting.request;
  std::shared_ptr<Children> children = tree_of(request.caller);
  // The caller is being killed, or is a job that must not notice the stop.
  if (children && children->is_sparing_jobs()) return false;
  const std::optional<Caller> caller = identify(request.caller, std::move(children));
  if (!caller) return answer(request, EPERM);
  switch (request.kind) {
    case GateRequest::Kind::kProcess:
      return decide_process(waiting, *caller, now);
    case GateRequest::Kind::kThread:
      return decide_thread(waiting, *caller, now);
    case GateRequest::Kind::kSignal:
      return decide_signal(request, *caller);
    case GateRequest::Kind::kSession:
      return decide_session(request, *caller);
    case GateRequest::Kind::kMetadata:
      return answer_in_background(
          request, [this, request] { return terms_.metadata.perform(listener_.get(), request); });
    case GateRequest::Kind::kNewSocket:
      NetworkBroker::give_unix_socket(listener_.get(), request);
      return true;
    case GateRequest::Kind::kSocket:
      return decide_socket(waiting, *caller, now);
    case GateRequest::Kind::kOpen:
      return decide_open(request, *caller);
    case GateRequest::Kind::kUnknown:
      break;
  }
  return answer(request, EPERM);
}

bool SyscallGate::decide_process(const Waiting& waiting, const Caller& caller, sys::Instant now) {
  const GateRequest& request = waiting.request;
  const auto go_on = [&] { return allow(request); };
  const bool shares_memory =
      request.is(nr::kVfork) || (request.is(nr::kClone) && (request.arguments[0] & CLONE_VM) != 0);
  if (!shares_memory && group_.spend_fork(request.caller, go_on)) return true;
  if (!caller.children) {
    return (!terms_.processes || now - waiting.since > kPromotionWait) && answer(request, EPERM);
  }
  const auto& limit = caller.allowance.processes;
  const Children::Verdict verdict = caller.children->ask_fork(
      {request.caller, caller.process, shares_memory, waiting.since}, limit, go_on);
  if (verdict == Children::Verdict::kRefused) {
    return !caller.children->is_sparing_jobs() && answer(request, EAGAIN);
  }
  if (verdict == Children::Verdict::kAllowedWhileFrozen) catch_up_with(caller.children);
  const bool must_wait = verdict == Children::Verdict::kNeedsScan;
  if (must_wait || caller.children->is_scan_advised(limit)) scan(caller.children);
  return !must_wait;
}

void SyscallGate::scan(const std::shared_ptr<Children>& children) {
  if (scanning_.exchange(true)) return;
  supervisor_.in_background(*this, [this, children] {
    children->scan();
    scanning_ = false;
  });
}

bool SyscallGate::decide_thread(const Waiting& waiting, const Caller& caller, sys::Instant now) {
  const GateRequest& request = waiting.request;
  if (const auto& most = caller.allowance.threads) {
    const pid_t worker = caller.children ? caller.children->worker() : caller.process;
    std::erase_if(thread_starts_, [&](const auto& start) {
      return start.first == request.caller || now - start.second.at > kThreadSettling;
    });
    const auto starting = static_cast<std::uint64_t>(std::ranges::count_if(
        thread_starts_, [&](const auto& start) { return start.second.worker == worker; }));
    const std::uint64_t alive =
        caller.children
            ? caller.children->count_threads(caller.process)
            : sys::read_facts(worker).value_or(sys::ProcessFacts{.threads = *most}).threads;
    if (alive + starting >= *most) {
      return alive >= *most && now - waiting.since >= kThreadSettling && answer(request, EAGAIN);
    }
    thread_starts_[request.caller] = {worker, now};
  }
  allow(request);
  return true;
}

bool SyscallGate::decide_signal(const GateRequest& request, const Caller& caller) {
  // The process, or for tkill the thread. The caller's own cannot change hands while it waits.
  const auto target = static_cast<pid_t>(request.arguments[0]);
  if (target == caller.process || target == request.caller) {
    allow(request);
    return true;
  }
  const bool is_tkill = request.is(nr::kTkill);
  if (!is_tkill && !request.is(nr::kKill)) return answer(request, EPERM);
  const auto number = static_cast<int>(request.arguments[1]);
  // Another of its threads can end, and leave its id to a stranger. So the host sends the signal.
  if (sys::has_thread(caller.process, target)) {
    const auto is_meant = [&] { return confine::is_still_waiting(listener_.get(), request); };
    errno = ESRCH;
    const bool is_sent = is_tkill ? is_meant() && ::syscall(nr::kTgkill.native(), caller.process,
                                                            target, number) == 0
                                  : sys::signal_if(caller.process, number, is_meant);
    return answer(request, is_sent ? 0 : errno);
  }
  if (!caller.children || is_tkill) return answer(request, EPERM);
  return answer(request, caller.children->send_signal(request.caller, target, number));
}

bool SyscallGate::decide_session(const GateRequest& request, const Caller& caller) {
  if (!caller.children || caller.is_member) return answer(request, EPERM);
  caller.children->allow_session(caller.process, [&] { return allow(request); });
  return true;
}

bool SyscallGate::decide_open(const GateRequest& request, const Caller& caller) {
  if (!caller.children) {
    allow(request);
    return true;
  }
  return answer_in_background(request, [this, request, caller] {
    open_proc_entry(listener_.get(), request, caller.process, *caller.children, !hides_files());
    return std::nullopt;
  });
}

bool SyscallGate::decide_socket(const Waiting& waiting, const Caller& caller, sys::Instant now) {
  const GateRequest& request = waiting.request;
  if (!terms_.network) return answer(request, EPERM);
  const auto log =
      terms_.network->log_of(caller.children ? caller.children->worker() : caller.process);
  // A standby belongs to no step, so its connection would be in no report.
  if (!log) return now - waiting.since > kPromotionWait && answer(request, EPERM);
  return answer_in_background(request, [this, request, log, children = caller.children] {
    const CallerTree tree{
        [&](pid_t pid) { return children && children->owns(pid); },
        [&] { return children ? children->with_worker() : std::vector<pid_t>{}; }};
    return terms_.network->perform(listener_.get(), request, log, tree);
  });
}

bool SyscallGate::answer_in_background(const GateRequest& request,
                                       std::function<std::optional<int>()> call) {
  if (calls_in_background_ >= kMostCallsInBackground) return false;
  supervisor_.in_background(*this, [this, request, call = std::move(call)] {
    std::optional<int> error;
    try {
      error = call();
    } catch (const std::exception&) {
      error = EAGAIN;
    }
    --calls_in_background_;
    if (error) answer(request, *error);
  });
  ++calls_in_background_;
  return true;
}

}  // namespace stepbox::host
