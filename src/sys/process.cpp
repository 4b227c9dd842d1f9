#include "sys/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <vector>

#include "sys/event.h"
#include "sys/scope_exit.h"

namespace stepbox::sys {
namespace {

// The same on every architecture; older headers lack them.
constexpr long kPidfdSendSignal = 424;
constexpr long kPidfdOpen = 434;
constexpr int kWaitByPidfd = 3;

Duration read_clock(clockid_t clock) {
  timespec time{};
  if (::clock_gettime(clock, &time) != 0) return Duration::zero();
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace

bool has_pidfds() {
  // With arguments that are wrong, so that it takes no descriptor and reaches no process.
  static const bool has = [] {
    siginfo_t info{};
    return ::syscall(kPidfdOpen, -1, 0) < 0 && errno == EINVAL &&
           ::syscall(kPidfdSendSignal, INT32_MAX, 0, nullptr, 0) < 0 && errno == EBADF &&
           ::waitid(static_cast<idtype_t>(kWaitByPidfd), INT32_MAX, &info, WEXITED | WNOHANG) < 0 &&
           errno == EBADF;
  }();
  return has;
}

Fd open_pidfd(pid_t pid) { return Fd(static_cast<int>(::syscall(kPidfdOpen, pid, 0))); }

Process& Process::operator=(Process&& other) noexcept {
  kill();
  pid_ = other.pid_;
  handle_ = std::move(other.handle_);
  return *this;
}

void Process::signal(int number) const noexcept {
  if (!handle_) return;
  if (has_pidfds()) {
    ::syscall(kPidfdSendSignal, handle_.get(), number, nullptr, 0);
    return;
  }
  const auto order = static_cast<unsigned char>(number);
  const bool is_sent = ::send(handle_.get(), &order, 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
  // The parent then kills it, once it has caught up.
  if (!is_sent && number == SIGKILL) ::shutdown(handle_.get(), SHUT_WR);
}

void Process::kill() const noexcept { signal(SIGKILL); }

bool Process::ended() const { return !handle_ || wait_readable(handle_.get(), Instant{}); }

bool signal_if(pid_t pid, int number, const std::function<bool()>& is_meant) {
  const Fd pidfd = open_pidfd(pid);
  if (pidfd) {
    return is_meant() && ::syscall(kPidfdSendSignal, pidfd.get(), number, nullptr, 0) == 0;
  }
  // Out of descriptors. For the pid to change hands now, all others would have to be used first.
  return (errno == EMFILE || errno == ENFILE) && is_meant() && ::kill(pid, number) == 0;
}

// The clock is what clock_getcpuclockid computes, less the system call that checks the pid.
Duration cpu_time_of(pid_t pid) noexcept {
  return read_clock(static_cast<clockid_t>(~static_cast<unsigned>(pid) << 3U | 2U));
}

Duration thread_cpu_time() noexcept { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

bool read_memory_of(pid_t thread, std::uint64_t address, std::span<std::byte> bytes) {
  const iovec ours{bytes.data(), bytes.size()};
  const iovec theirs{reinterpret_cast<void*>(address), bytes.size()};
  errno = EFAULT;
  return ::process_vm_readv(thread, &ours, 1, &theirs, 1, 0) == static_cast<ssize_t>(bytes.size());
}

// In pieces that cross no page boundary, since the next page may not be mapped.
std::optional<std::string> read_text_of(pid_t thread, std::uint64_t address, std::size_t most) {
  std::array<char, 4096> page;
  for (std::string text; text.size() < most;) {
    const std::uint64_t at = address + text.size();
    const auto piece =
        std::span(page).first(std::min(page.size() - at % page.size(), most - text.size()));
    if (!read_memory_of(thread, at, std::as_writable_bytes(piece))) return std::nullopt;
    const auto end = std::ranges::find(piece, '\0');
    text.append(piece.begin(), end);
    if (end != piece.end()) return text;
  }
  errno = ENAMETOOLONG;
  return std::nullopt;
}

Process spawn(char* const* argv, char* const* environment, std::initializer_list<int> fds) {
  posix_spawn_file_actions_t actions{};
  posix_spawnattr_t attributes{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawnattr_init(&attributes);
  const ScopeExit destroy([&] {
    ::posix_spawn_file_actions_destroy(&actions);
    ::posix_spawnattr_destroy(&attributes);
  });
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  std::vector<Fd> copies;
  int target = 0;
  for (const int fd : fds) {
    if (fd < 0) {
      ::posix_spawn_file_actions_addopen(&actions, target++, "/dev/null", O_RDWR, 0);
      continue;
    }
    // A copy above all the targets cannot be overwritten before its turn.
    copies.emplace_back(check(::fcntl(fd, F_DUPFD_CLOEXEC, fds.size()), "copy a descriptor"));
    ::posix_spawn_file_actions_adddup2(&actions, copies.back().get(), target++);
  }
  pid_t pid = 0;
  errno = ::posix_spawn(&pid, argv[0], &actions, &attributes, argv, environment);
  if (errno != 0) fail(std::string("start ") + argv[0]);
  copies.clear();
  if (!has_pidfds()) return {pid, {}};
  Fd pidfd = open_pidfd(pid);
  if (!pidfd) {
    const int code = errno;
    ::kill(pid, SIGKILL);
    ::waitpid(pid, nullptr, 0);
    errno = code;
    fail("open a pidfd");
  }
  return {pid, std::move(pidfd)};
}

void reap(const Process& child) {
  siginfo_t info{};
  const auto wait = [&] {
    return child ? ::waitid(static_cast<idtype_t>(kWaitByPidfd), static_cast<id_t>(child.fd()),
                            &info, WEXITED)
                 : ::waitid(P_PID, static_cast<id_t>(child.pid()), &info, WEXITED | WSTOPPED);
  };
  // With no handle it could not be continued any earlier. Now it is known to be there.
  while (retry_interrupted(wait) == 0 && info.si_code == CLD_STOPPED) ::kill(child.pid(), SIGCONT);
}

}  // namespace stepbox::sys
