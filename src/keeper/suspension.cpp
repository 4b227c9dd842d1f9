#include "keeper/suspension.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <vector>

#include "sys/proc_files.h"
#include "sys/process.h"
#include "wire/launch.h"

namespace stepbox::keeper {
namespace {

constexpr std::chrono::seconds kWaitForParents{1};

// A pid with its start time names a process for good.
using Identity = std::pair<pid_t, std::uint64_t>;

std::vector<Identity> running_descendants() {
  std::multimap<pid_t, std::pair<pid_t, sys::ProcessFacts>> children;
  for (const pid_t pid : sys::list_processes()) {
    if (const auto facts = sys::read_facts(pid)) children.insert({facts->parent, {pid, *facts}});
  }
  std::vector<Identity> running;
  for (std::vector<pid_t> parents{::getpid()}; !parents.empty();) {
    const auto child = children.extract(parents.back());
    if (!child) {
      parents.pop_back();
      continue;
    }
    const auto& [pid, facts] = child.mapped();
    parents.push_back(pid);
    if (facts.state != 'T') running.emplace_back(pid, facts.started);
  }
  return running;
}

// False if it is too early. Without pidfds, a pid is safe to signal only while its parent cannot
// reap it: so parents are stopped first, and continued last.
bool send_signal(const Identity& process, int number) {
  const auto parent_if_same = [&] {
    const auto facts = sys::read_facts(process.first);
    return facts && facts->started == process.second ? facts->parent : 0;
  };
  if (sys::has_pidfds()) {
    sys::signal_if(process.first, number, [&] { return parent_if_same() != 0; });
  } else if (const pid_t parent = parent_if_same(); parent != 0) {
    if (parent != ::getpid() && !is_stopped(parent)) return false;
    if (parent_if_same() == parent) ::kill(process.first, number);
  }
  return true;
}

void report(const wire::SuspensionReport& message) {
  ::send(wire::kSuspensionFd, &message, sizeof message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

bool is_stopped(pid_t pid) {
  const auto facts = sys::read_facts(pid);
  return facts && (facts->state == 'T' || facts->state == 't');
}

void hold_descendants(const HostWatch& host) {
  wire::SuspensionReport answer;
  // An earlier keeper may have left an answer unread.
  while (::recv(wire::kSuspensionFd, &answer, sizeof answer, MSG_DONTWAIT) > 0) {
  }
  // First, so that a host that goes on meanwhile finds it before it stops a step.
  report({sys::Duration(sys::Clock::now().time_since_epoch()).count()});

  // A fork that was under way may add a process behind the scan.
  std::vector<Identity> held;
  const sys::Instant deadline = sys::Clock::now() + kWaitForParents;
  for (bool found = true; std::exchange(found, false);) {
    for (const Identity& process : running_descendants()) {
      if (std::ranges::count(held, process) > 0) continue;
      const bool is_sent = send_signal(process, SIGSTOP);
      if (is_sent) held.push_back(process);
      found |= is_sent || sys::Clock::now() < deadline;
    }
  }

  pollfd watched[] = {
      host.to_poll(), {wire::kSuspensionFd, POLLIN, 0}, {wire::kHostSocketFd, POLLRDHUP, 0}};
  while (sys::retry_interrupted([&] { return ::poll(watched, 3, host.poll_timeout()); }) == 0 &&
         !host.has_gone(watched[0])) {
  }
  // With no answer the host has died or closed its pool, and everything is about to be killed.
  if (::recv(wire::kSuspensionFd, &answer, sizeof answer, MSG_DONTWAIT) <= 0) return;
  std::for_each(held.rbegin(), held.rend(), [](auto& process) { send_signal(process, SIGCONT); });
  report({.is_over = true});
}

}  // namespace stepbox::keeper
