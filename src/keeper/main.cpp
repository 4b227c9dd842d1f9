// The keeper: starts templates, adopts orphaned workers, reports how they ended, holds them while
// the host is stopped, and clears everything away when the host closes its pool or dies.
//
// Usage: keeper FOLDER TEMPLATE_COMMAND...

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <exception>

#include "keeper/suspension.h"
#include "sys/packets.h"
#include "sys/proc_files.h"
#include "sys/process.h"
#include "sys/tree.h"
#include "wire/launch.h"

namespace stepbox::keeper {
namespace {

// The watchdog stays readable until the host sets it again, so a late host is polled.
constexpr int kLateHostPeriodMs = 10;

// Signals that end a service reach the keeper too. It stays until the host has gone.
sys::Fd take_over_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGPIPE})
    ::sigaddset(&signals, number);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return sys::Fd(sys::check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals"));
}

sys::Process start_template(char** command, int socket, int log) {
  try {
    return sys::spawn(command, environ, {-1, log, log, socket, wire::kExitReportFd});
  } catch (const std::exception& fault) {
    [[maybe_unused]] const ssize_t written = ::write(log, fault.what(), std::strlen(fault.what()));
    return {};
  }
}

void serve(char** command) {
  const sys::Fd signals = take_over_signals();
  sys::Process current_template;
  const HostWatch host;
  for (bool host_is_late = false;;) {
    pollfd watched[] = {host.to_poll(),
                        {signals.get(), POLLIN, 0},
                        {wire::kHostSocketFd, POLLIN, 0},
                        {host_is_late ? -1 : wire::kWatchdogFd, POLLIN, 0}};
    const int timeout = host_is_late ? kLateHostPeriodMs : host.poll_timeout();
    sys::check(sys::retry_interrupted([&] { return ::poll(watched, 4, timeout); }), "wait");
    if (host.has_gone(watched[0])) return;
    host_is_late = watched[3].revents != 0;
    if (host_is_late && is_stopped(host.pid())) hold_descendants(host);
    if (watched[1].revents != 0) {
      signalfd_siginfo info{};
      sys::check(::read(signals.get(), &info, sizeof info), "read a signal");
      wire::report_exits();
    }
    if (watched[2].revents != 0) {
      const auto fds = sys::receive_descriptors(wire::kHostSocketFd);
      if (!fds[1]) return;
      current_template = start_template(command, fds[0].get(), fds[1].get());
    }
  }
}

// A child's pid is safe to signal until we reap it. Its own children then become ours.
void end_descendants() {
  do {
    for (const pid_t pid : sys::list_processes()) {
      siginfo_t info{};
      const bool is_child =
          ::waitid(P_PID, static_cast<id_t>(pid), &info, WEXITED | WNOHANG | WNOWAIT) == 0;
      if (is_child) ::kill(pid, SIGKILL);
    }
    if (::waitpid(-1, nullptr, 0) < 0) return;
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  } while (true);
}

}  // namespace
}  // namespace stepbox::keeper

int main(int argc, char** argv) {
  using namespace stepbox;
  if (argc < 3) return 2;
  int status = 0;
  try {
    sys::close_descriptors(wire::kSuspensionFd + 1);
    for (const int fd : {wire::kWatchdogFd, wire::kSuspensionFd}) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    sys::check(::chdir("/"), "leave the host's folder");
    // gVisor had no subreapers while it had no pidfds. A relay then ends its own worker.
    if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 && sys::has_pidfds())
      sys::fail("become a subreaper");
    keeper::serve(argv + 2);
  } catch (const std::exception&) {
    status = 1;
  }
  keeper::end_descendants();
  sys::remove_tree(argv[1]);
  return status;
}
