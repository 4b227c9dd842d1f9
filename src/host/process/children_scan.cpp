// The methods of Children that read /proc to find them, and so may take long.

#include "host/process/children.h"

#include <algorithm>
#include <csignal>
#include <set>
#include <system_error>
#include <thread>

#include "sys/process.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

// How long a child of vfork may take to reach its exec, on a crowded machine.
constexpr auto kLongestBorrowing = 500ms;
constexpr auto kCatchUpPeriod = 1ms;
constexpr int kCatchUpScans = 20;
// A process that has SIGKILL pending runs no more code, so a longer wait would gain little.
constexpr auto kChildrenExitWait = 2s;

}  // namespace

// A child of vfork is in its parent's memory, so the two read alike unless that changes meanwhile.
// A child of a plain fork differs as soon as either has grown or shrunk.
bool Children::reads_as_its_parent(pid_t child, pid_t parent) {
  constexpr int kReadings = 4;
  constexpr std::uint64_t kDriftInPages = 256;
  for (int reading = 0; reading < kReadings; ++reading) {
    const auto ours = facts_of(child);
    const auto theirs = facts_of(parent);
    if (!ours || !theirs) return false;
    const auto [fewer, more] = std::minmax(ours->resident_pages, theirs->resident_pages);
    if (ours->mapped_bytes == theirs->mapped_bytes && more - fewer <= kDriftInPages) return true;
  }
  return false;
}

// A thread in a fork is running or in an uninterruptible wait. In any other state it has returned.
std::vector<std::uint64_t> Children::births_that_have_returned() {
  std::unique_lock lock(mutex_);
  const std::vector<Birth> births = births_;
  lock.unlock();
  std::vector<std::uint64_t> numbers;
  for (const Birth& birth : births) {
    const auto facts = birth.has_returned ? std::nullopt : facts_of(birth.caller);
    const bool may_be_forking = facts && (facts->state == 'R' || facts->state == 'D');
    if (!may_be_forking || !follow_caller(birth.number, facts->session)) {
      numbers.push_back(birth.number);
    }
  }
  return numbers;
}

// A birth must not keep the number of a session that its caller has left. A child that was born in
// that one exists by now. False if the caller's id has gone to a stranger.
bool Children::follow_caller(std::uint64_t birth_number, pid_t session) {
  const std::lock_guard lock(mutex_);
  const auto birth = std::ranges::find(births_, birth_number, &Birth::number);
  if (birth == births_.end() || !has_session(session)) return false;
  birth->session = session;
  sessions_[session].has_forked = true;
  return true;
}

// An empty session's number may be given to a stranger, so it must go. But a scan takes time, and
// can miss a session whose members fork and exit meanwhile.
void Children::forget_empty_sessions(std::uint64_t last_before_scan) {
  std::set<pid_t> in_use{worker_.load()};
  for (const Birth& birth : births_) in_use.insert(birth.session);
  for (const auto& [pid, child] : known_) in_use.insert({pid, child.facts.session});
  std::erase_if(sessions_, [&](const auto& session) {
    return !in_use.contains(session.first) && session.second.last_number <= last_before_scan;
  });
}

std::vector<Children::Child> Children::scan() {
  const std::lock_guard one_at_a_time(scanning_);
  std::unique_lock lock(mutex_);
  const sys::Instant began = sys::Clock::now();
  const std::uint64_t last_before_scan = last_number_;
  const pid_t worker = worker_;
  lock.unlock();

  const std::vector<std::uint64_t> returned = births_that_have_returned();
  const std::vector<pid_t> everyone = sys::list_processes();
  if (everyone.empty()) sys::fail("list the processes in /proc");
  std::map<pid_t, Child> found;
  for (const pid_t pid : everyone) {
    if (pid == worker || pid == worker_ || !owns(pid)) continue;
    if (const auto facts = facts_of(pid)) {
      found[pid] = {pid, *facts, began,
                    facts->is_yet_to_exec && reads_as_its_parent(pid, facts->parent),
                    facts->state == 'Z' ? sys::last_thread_of(pid) : pid};
    }
  }

  lock.lock();
  // A standby may have been released meanwhile.
  std::erase_if(found,
                [&](const auto& entry) { return !sessions_.contains(entry.second.facts.session); });
  std::erase_if(last_vforks_,
                [&](const auto& last) { return began - last.second > kLongestBorrowing; });
  found.erase(worker_);
  std::vector<Child> children;
  for (auto& [pid, child] : found) {
    child.is_job = is_job(pid, found);
    const auto old = known_.find(pid);
    if (old != known_.end() && old->second.facts.started == child.facts.started) {
      child.first_seen = old->second.first_seen;
    }
    child.may_borrow_memory = child.may_borrow_memory &&
                              last_vforks_.contains(child.facts.parent) &&
                              began - child.first_seen < kLongestBorrowing;
    apply_mode(child);
    children.push_back(child);
  }
  for (const auto& [pid, child] : known_) {
    if (child.first_seen > began) found.try_emplace(pid, child);
  }
  known_ = std::move(found);
  std::erase_if(births_, [&](const Birth& birth) {
    return std::ranges::binary_search(returned, birth.number);
  });
  forget_empty_sessions(last_before_scan);
  last_scan_began_ = began;
  return children;
}

void Children::catch_up() {
  scan();
  for (int round = 1; round < kCatchUpScans && has_births(); ++round) {
    std::this_thread::sleep_for(kCatchUpPeriod);
    scan();
  }
}

bool Children::scan_finds_none(bool for_good) {
  try {
    const bool spares_jobs = is_sparing_jobs();
    const auto is_to_end = [&](const Child& child) {
      return !child.facts.has_ended() && !(spares_jobs && child.is_job);
    };
    if (std::ranges::any_of(scan(), is_to_end)) return false;
  } catch (const std::system_error&) {
    // The host is short of descriptors. This needs none, and misses only what has called setpgid.
    const std::lock_guard lock(mutex_);
    for (const auto& [session, facts] : sessions_) {
      if (spares_jobs_ && facts.is_jobs) continue;
      if (for_good || session != worker_) ::kill(-session, SIGKILL);
    }
    return false;
  }
  const std::lock_guard lock(mutex_);
  return std::ranges::none_of(births_, [&](const Birth& birth) {
    // A job's vfork does not return while its child is frozen.
    const auto session = sessions_.find(birth.session);
    const bool is_jobs = spares_jobs_ && session != sessions_.end() && session->second.is_jobs;
    return !is_jobs && (for_good || last_scan_began_ < birth.at + kLongestFork);
  });
}

void Children::await_ends(bool for_good) {
  const sys::Instant deadline = sys::Clock::now() + kChildrenExitWait;
  while (may_exist() && !scan_finds_none(for_good) && sys::Clock::now() < deadline) {
    std::this_thread::sleep_for(kCatchUpPeriod);
  }
}

void Children::end_all(bool for_good) {
  kill(for_good);
  await_ends(for_good);
  const std::lock_guard lock(mutex_);
  if (for_good) {
    // Their numbers may now be given to strangers.
    sessions_.clear();
    births_.clear();
    known_.clear();
  } else if (!is_final_) {
    mode_ = Mode::kRunning;
  }
}

std::vector<std::string> Children::names() {
  std::vector<std::string> names;
  if (!may_exist()) return names;
  for (const Child& child : scan()) {
    if (!child.facts.has_ended()) names.push_back(name_of(child));
  }
  return names;
}

}  // namespace stepbox::host
