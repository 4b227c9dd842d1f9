#include "worker/relay.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "sys/packets.h"
#include "wire/launch.h"

namespace stepbox::worker {
namespace {

// It is left unreaped, so that its pid and its group's id stay its own.
bool has_exited(pid_t child, int options) {
  siginfo_t info{};
  sys::retry_interrupted([&] {
    return ::waitid(P_PID, static_cast<id_t>(child), &info, WEXITED | WNOWAIT | options);
  });
  return info.si_pid != 0;
}

// Until the child has ended, or the host has let go of it.
void pass_on_signals(pid_t child, int line, const sigset_t& of_children) {
  const sys::Fd changes(::signalfd(-1, &of_children, 0));
  while (changes && !has_exited(child, WNOHANG)) {
    std::array<pollfd, 2> watched{{{line, POLLIN, 0}, {changes.get(), POLLIN, 0}}};
    if (sys::retry_interrupted([&] { return ::poll(watched.data(), 2, -1); }) < 0) return;
    signalfd_siginfo change{};
    if (watched[1].revents != 0 && ::read(changes.get(), &change, sizeof change) < 0) return;
    if (watched[0].revents == 0) continue;
    unsigned char number = 0;
    if (::read(line, &number, 1) != 1) return;
    ::kill(child, number);
  }
}

[[noreturn]] void serve_as_relay(pid_t child, int line, const sigset_t& of_children) {
  ::dup2(line, STDIN_FILENO);
  sys::close_descriptors(STDIN_FILENO + 1, wire::kExitReportFd - 1);
  sys::close_descriptors(wire::kExitReportFd + 1);
  pass_on_signals(child, STDIN_FILENO, of_children);
  ::kill(child, SIGKILL);
  has_exited(child, 0);
  ::kill(-child, SIGKILL);
  wire::report_exits();
  ::_exit(0);
}

}  // namespace

sys::Fd fork_below_relay() {
  sys::SocketPair line = sys::make_stream_pair();
  sigset_t of_children;
  sigset_t mask;
  ::sigemptyset(&of_children);
  ::sigaddset(&of_children, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &of_children, &mask);
  const pid_t relay = ::getpid();
  const pid_t child = sys::check(::fork(), "fork below a relay");
  if (child != 0) serve_as_relay(child, line.near.get(), of_children);
  ::sigprocmask(SIG_SETMASK, &mask, nullptr);
  // The host takes the relay's end for the worker's.
  sys::check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "ask to end with the relay");
  if (::getppid() != relay) ::_exit(1);
  return std::move(line.far);
}

}  // namespace stepbox::worker
