#include "keeper/suspension.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <set>
#include <vector>

#include "sys/proc_files.h"
#include "sys/process.h"
#include "wire/launch.h"

namespace stepbox::keeper {
namespace {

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

void send_signal(const Identity& process, int number) {
  sys::signal_if(process.first, number, [&] {
    const auto facts = sys::read_facts(process.first);
    return facts && facts->started == process.second;
  });
}

void report(const wire::SuspensionReport& message) {
  ::send(wire::kSuspensionFd, &message, sizeof message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

bool is_stopped(pid_t pid) {
  const auto facts = sys::read_facts(pid);
  return facts && (facts->state == 'T' || facts->state == 't');
}

void hold_descendants() {
  wire::SuspensionReport answer;
  // An earlier keeper may have left an answer unread.
  while (::recv(wire::kSuspensionFd, &answer, sizeof answer, MSG_DONTWAIT) > 0) {
  }
  // First, so that a host that goes on meanwhile finds it before it stops a step.
  report({sys::Duration(sys::Clock::now().time_since_epoch()).count()});

  // A fork that was under way may add a process behind the scan.
  std::set<Identity> held;
  for (bool found = true; std::exchange(found, false);) {
    for (const Identity& process : running_descendants()) {
      if (!held.insert(process).second) continue;
      send_signal(process, SIGSTOP);
      found = true;
    }
  }

  pollfd watched[] = {{wire::kHostPidFd, POLLIN, 0},
                      {wire::kSuspensionFd, POLLIN, 0},
                      {wire::kHostSocketFd, POLLRDHUP, 0}};
  sys::retry_interrupted([&] { return ::poll(watched, 3, -1); });
  // With no answer the host has died or closed its pool, and everything is about to be killed.
  if (::recv(wire::kSuspensionFd, &answer, sizeof answer, MSG_DONTWAIT) <= 0) return;
  for (const Identity& process : held) send_signal(process, SIGCONT);
  report({.is_over = true});
}

}  // namespace stepbox::keeper
