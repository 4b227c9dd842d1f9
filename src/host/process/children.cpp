#include "host/process/children.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "sys/process.h"

namespace stepbox::host {
namespace {

// Children that have ended do not count against the limit, but each holds a pid until it is reaped.
constexpr std::uint64_t kMostUnreaped = 512;
}  // namespace

std::string list_children(const std::vector<std::string>& names) {
  constexpr std::size_t kMostNamed = 8;
  std::string text =
      std::to_string(names.size()) + (names.size() == 1 ? " child process" : " child processes");
  for (std::size_t i = 0; i < std::min(names.size(), kMostNamed); ++i) {
    text += (i == 0 ? ": " : ", ") + names[i];
  }
  return names.size() > kMostNamed ? text + " and others" : text;
}

// A host that is short of descriptors must not take a process for gone.
std::optional<sys::ProcessFacts> Children::facts_of(pid_t pid) {
  auto facts = sys::read_facts(pid);
  if (!facts && !sys::is_gone(errno)) sys::fail("look at a child process");
  return facts;
}

// The process chose its name, so only printable ASCII is kept.
std::string Children::name_of(const Child& child) {
  std::string name = child.facts.name;
  std::ranges::replace_if(name, [](char byte) { return byte < ' ' || byte > '~'; }, '?');
  return name + " (pid " + std::to_string(child.pid) + ")";
}

Children::Children(pid_t worker) : worker_(worker), sessions_{{worker, {}}} {}

bool Children::has(pid_t task) const { return task > 0 && has_session(::getsid(task)); }

// A session can become empty while no scan is due, and its number then go to a stranger.
bool Children::has_session(pid_t number) const {
  const auto session = sessions_.find(number);
  if (session == sessions_.end()) return false;
  const auto leader = number == worker_ ? std::nullopt : sys::read_facts(number);
  return !leader || leader->started <= session->second.begun;
}

bool Children::owns(pid_t task) {
  const std::lock_guard lock(mutex_);
  return has(task);
}

void Children::signal(pid_t pid, int number) const {
  sys::signal_if(pid, number, [&] { return has(pid); });
}

std::uint64_t Children::count_alive() const {
  return static_cast<std::uint64_t>(std::ranges::count_if(
      known_, [](const auto& entry) { return !entry.second.facts.has_ended(); }));
}

// The gate's questions

Children::Verdict Children::ask_fork(const Fork& fork, std::optional<std::uint64_t> limit,
                                     const std::function<bool()>& allow) {
  const std::lock_guard lock(mutex_);
  const pid_t session = ::getsid(fork.caller);
  if (mode_ == Mode::kKilled || !sessions_.contains(session)) return Verdict::kRefused;
  std::uint64_t unknown = 0;
  for (Birth& birth : births_) {
    birth.has_returned |= birth.caller == fork.caller;
    if (birth.has_returned || last_scan_began_ < birth.at + kLongestFork) ++unknown;
  }
  const std::uint64_t alive = count_alive();
  const auto is_full = [&](std::uint64_t more) {
    return limit && (alive + more >= *limit || known_.size() - alive >= kMostUnreaped);
  };
  if (is_full(0) && last_scan_began_ > fork.asked) return Verdict::kRefused;
  if (is_full(unknown)) return Verdict::kNeedsScan;

  const sys::Instant now = sys::Clock::now();
  if (fork.shares_memory) last_vforks_[fork.process] = now;
  // The caller was born too late for the freeze. With a signal pending, its fork starts over.
  if (mode_ == Mode::kFrozen && fork.process != worker_) {
    known_.try_emplace(fork.process, Child{fork.process, {}, now});
    signal(fork.process, SIGSTOP);
  }
  sessions_[session].last_number = ++last_number_;
  sessions_[session].has_forked = true;
  births_.push_back({last_number_, fork.caller, session, now});
  if (!allow()) births_.pop_back();
  return mode_ == Mode::kFrozen ? Verdict::kAllowedWhileFrozen : Verdict::kAllowed;
}

void Children::allow_session(pid_t process, const std::function<bool()>& allow) {
  const std::lock_guard lock(mutex_);
  const bool was_job = is_job(process, {});
  // No other fork is unaccounted for, so no scan need look for its child. A checkpoint's copy may
  // be taken for that child, which release_standby and expect_stray make up for.
  if (births_.size() == 1 && births_[0].session == ::getsid(process) && !known_.contains(process)) {
    known_[process] = {.pid = process, .first_seen = sys::Clock::now(), .is_job = was_job};
    apply_mode(known_[process]);
    births_.clear();
  }
  KernelSession& session = sessions_[process];
  session.last_number = ++last_number_;
  session.is_jobs = was_job;
  session.begun = sys::ticks_since_boot();
  allow();
}

// The host sends the signal itself. Were the caller's own call to go on, the target could be reaped
// and its pid be given to a stranger between the check and the signal.
int Children::send_signal(pid_t caller, pid_t target, int number) {
  const std::lock_guard lock(mutex_);
  if (target == -1 || target == INT32_MIN) return EPERM;
  if (mode_ != Mode::kRunning && number == SIGCONT) number = 0;
  if (target > 0) {
    if (!has(target)) return ::getsid(target) < 0 ? ESRCH : EPERM;
    // As for kill(2), any of its threads names a process.
    const pid_t process = sys::process_of(target);
    errno = ESRCH;
    return process != 0 && sys::signal_if(process, number, [&] { return has(process); }) ? 0
                                                                                         : errno;
  }
  // A process group lies within one session, so any member vouches for it.
  const pid_t group = target == 0 ? ::getpgid(caller) : -target;
  const auto is_member = [&](pid_t pid) { return ::getpgid(pid) == group && has(pid); };
  if (group > 1 &&
      (has_session(group) || is_member(caller) || is_member(group) ||
       std::ranges::any_of(known_, [&](const auto& child) { return is_member(child.first); }))) {
    return ::kill(-group, number) == 0 ? 0 : errno;
  }
  return ::getpgid(group) < 0 ? ESRCH : EPERM;
}

std::uint64_t Children::count_threads(pid_t process) {
  const std::lock_guard lock(mutex_);
  if (process != worker_) known_.try_emplace(process, Child{process, {}, sys::Clock::now()});
  const auto threads_of = [](pid_t pid) -> std::uint64_t {
    const auto facts = facts_of(pid);
    return facts && !facts->has_ended() ? facts->threads : 0;
  };
  std::uint64_t count = threads_of(worker_);
  for (const auto& [pid, child] : known_) count += threads_of(pid);
  return count;
}

bool Children::is_scan_advised(std::optional<std::uint64_t> limit) {
  const std::lock_guard lock(mutex_);
  return births_.size() > std::min(limit.value_or(UINT64_MAX), kMostUnreaped) / 2;
}

// Checkpoints

bool Children::release_standby(pid_t pid) {
  const std::lock_guard lock(mutex_);
  const auto session = sessions_.find(pid);
  if (pid == worker_ || session == sessions_.end() || session->second.has_forked ||
      ::getsid(pid) != pid) {
    return false;
  }
  sessions_.erase(session);
  // If it is an older child, then the checkpoint's fork made another.
  if (known_.erase(pid) > 0) births_.push_back({++last_number_, 0, worker_, {}, true});
  return true;
}

void Children::expect_stray() {
  const std::lock_guard lock(mutex_);
  births_.push_back({++last_number_, worker_, worker_, sys::Clock::now()});
}

// Acting on all

// `found` are those of a scan. An orphan in the worker's session that no scan has seen with its
// parent is taken for the step's.
bool Children::is_job(pid_t pid, const std::map<pid_t, Child>& found) const {
  if (std::ranges::none_of(known_, [](const auto& entry) { return entry.second.is_job; }) &&
      std::ranges::none_of(sessions_, [](const auto& entry) { return entry.second.is_jobs; })) {
    return false;
  }
  for (std::size_t depth = 0; depth < kMostUnreaped && pid != worker_; ++depth) {
    const auto seen = found.find(pid);
    const auto facts = seen != found.end() ? seen->second.facts : sys::read_facts(pid);
    const auto session = facts ? sessions_.find(facts->session) : sessions_.end();
    if (session == sessions_.end()) return false;
    if (session->first != worker_) return session->second.is_jobs;
    const auto old = known_.find(pid);
    if (old != known_.end() && old->second.facts.started == facts->started)
      return old->second.is_job;
    pid = facts->parent;
  }
  return false;
}

void Children::apply_mode(const Child& child) {
  if (mode_ == Mode::kRunning) return;
  const bool kills = mode_ == Mode::kKilled && !is_spared(child);
  if (kills && has(child.pid)) {
    const auto facts = sys::read_facts(child.pid);
    if (facts && !facts->has_ended()) killed_.try_emplace(child.pid, name_of({child.pid, *facts}));
  }
  signal(child.pid, kills ? SIGKILL : SIGSTOP);
}

void Children::freeze() {
  const std::lock_guard lock(mutex_);
  if (mode_ == Mode::kKilled) return;
  mode_ = Mode::kFrozen;
  for (const auto& [pid, child] : known_) apply_mode(child);
}

void Children::thaw() {
  const std::lock_guard lock(mutex_);
  worker_rests_ = false;
  if (mode_ != Mode::kFrozen) return;
  mode_ = Mode::kRunning;
  for (const auto& [pid, child] : known_) signal(pid, SIGCONT);
}

void Children::kill(bool for_good) {
  const std::lock_guard lock(mutex_);
  mode_ = Mode::kKilled;
  spares_jobs_ = false;
  is_final_ |= for_good;
  for (const auto& [pid, child] : known_) apply_mode(child);
}

void Children::note_worker_rests() {
  const std::lock_guard lock(mutex_);
  worker_rests_ = true;
}

void Children::keep_worker_at_rest() {
  const std::lock_guard lock(mutex_);
  if (worker_rests_) signal(worker_, SIGSTOP);
}

void Children::mark_jobs() {
  const std::lock_guard lock(mutex_);
  for (auto& [pid, child] : known_) child.is_job = true;
  for (auto& [leader, session] : sessions_) session.is_jobs = leader != worker_;
}

void Children::kill_all_but_jobs() {
  const std::lock_guard lock(mutex_);
  if (mode_ == Mode::kKilled) return;
  mode_ = Mode::kKilled;
  spares_jobs_ = true;
  for (auto& [pid, child] : known_) {
    // One that the gate has noted may not have been through a scan yet.
    child.is_job = child.is_job || is_job(pid, {});
    apply_mode(child);
  }
}

bool Children::is_sparing_jobs() {
  const std::lock_guard lock(mutex_);
  return spares_jobs_;
}

bool Children::resume(pid_t worker) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(spares_jobs_, false)) return false;
  if (worker != worker_) {
    sessions_[worker_].is_jobs = true;
    sessions_[worker] = {++last_number_};
    worker_ = worker;
    worker_rests_ = false;
  }
  mode_ = Mode::kRunning;
  for (const auto& [pid, child] : known_) signal(pid, SIGCONT);
  return true;
}

std::vector<pid_t> Children::live_threads() {
  const std::lock_guard lock(mutex_);
  std::vector<pid_t> threads;
  for (const auto& [pid, child] : known_) {
    if (!child.facts.has_ended())
      threads.push_back(child.live_thread != 0 ? child.live_thread : pid);
  }
  return threads;
}

std::vector<pid_t> Children::with_worker() {
  if (has_births()) scan();
  std::vector<pid_t> threads = live_threads();
  threads.push_back(worker_);
  return threads;
}

void Children::forget_reaped() {
  const std::unique_lock one_at_a_time(scanning_, std::try_to_lock);
  const std::lock_guard lock(mutex_);
  if (!one_at_a_time || !births_.empty()) return;
  std::erase_if(known_, [&](const auto& entry) { return !has(entry.first); });
  if (known_.empty()) forget_empty_sessions(last_number_);
}

bool Children::may_exist() {
  const std::lock_guard lock(mutex_);
  return !known_.empty() || !births_.empty() || sessions_.size() > 1;
}

bool Children::needs_scan() {
  const std::lock_guard lock(mutex_);
  return !births_.empty() || sessions_.size() > 1;
}

bool Children::has_births() {
  const std::lock_guard lock(mutex_);
  return !births_.empty();
}

sys::Duration Children::cpu_time() {
  const std::lock_guard lock(mutex_);
  sys::Duration total{};
  for (const auto& [pid, child] : known_) total += sys::cpu_time_of(pid);
  return total;
}

std::vector<std::string> Children::take_killed() {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (auto& [pid, name] : std::exchange(killed_, {})) names.push_back(std::move(name));
  return names;
}

}  // namespace stepbox::host
