#include "confine/rules.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>

#include "confine/kernel.h"
#include "sys/proc_mode.h"

// The flags and commands below have the same values on x86-64 and aarch64.
namespace stepbox::confine {
namespace {

using namespace nr;
using kernel::kAllow;
using kernel::kAskHost;
using kernel::refuse;

constexpr std::uint32_t kRefuse = refuse(EPERM);
constexpr std::uint32_t kPretend = refuse(0);

// A thread shares the descriptor table, where the host looks for unlinked files.
constexpr std::uint32_t kThreadFlags =
    CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
constexpr std::uint32_t kHarmlessFlags = CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID |
                                         CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | CLONE_DETACHED;

Check is(unsigned argument, std::vector<std::uint32_t> values, std::uint32_t mask = ~0U) {
  return {argument, std::move(values), mask};
}
Check lacks(unsigned argument, std::uint32_t flags) { return is(argument, {0}, flags); }
Check high_half_is_zero(unsigned argument) { return {argument, {0}, ~0U, true}; }
Case allow_if(std::vector<Check> all) { return {std::move(all), kAllow}; }
Case when_null(unsigned argument, std::uint32_t action) {
  return {{is(argument, {0}), high_half_is_zero(argument)}, action};
}

// Landlock checks no right for access mode 3, and before ABI 3 none for O_RDONLY | O_TRUNC.
std::vector<Case> unchecked_opens(unsigned flags, bool guards_truncation) {
  std::vector<std::uint32_t> modes = {O_ACCMODE, O_ACCMODE | O_TRUNC};
  if (!guards_truncation) modes.push_back(O_RDONLY | O_TRUNC);
  return {{{is(flags, std::move(modes), O_ACCMODE | O_TRUNC)}, refuse(EACCES)}};
}

std::vector<Case> ip_sockets(const Circumstances& given) {
  if (given.has_host_list) {
    return {allow_if({is(0, {AF_INET, AF_INET6}), is(1, {SOCK_STREAM}, kernel::kSocketTypeMask),
                      is(2, {0, IPPROTO_TCP})})};
  }
  if (!given.network) return {};
  return {allow_if({is(0, {AF_INET, AF_INET6}),
                    is(1, {SOCK_STREAM, SOCK_DGRAM}, kernel::kSocketTypeMask),
                    is(2, {0, IPPROTO_TCP, IPPROTO_UDP})})};
}

// Its own connect() reaches the kernel, so the code must never hold a Unix socket that can connect.
bool connects_itself(const Circumstances& given) { return given.network && !given.shell; }

std::vector<Case> sockets(const Circumstances& given) {
  std::vector<Case> cases = ip_sockets(given);
  if (given.processes) {
    cases.push_back(allow_if({is(0, {AF_UNIX}), is(1, {SOCK_STREAM}, kernel::kSocketTypeMask)}));
  }
  return cases;
}

// Under a list of hosts, only options that cannot steer a packet. IP_OPTIONS and IPV6_RTHDR would
// send a connection's data by way of any address. The shim knows of a list by their refusal.
std::vector<Case> socket_options(const Circumstances& given) {
  const Case pretended{{is(1, {SOL_SOCKET}), is(2, {SO_LINGER, SO_SNDBUF})}, kPretend};
  // The shim knows of a shell by this refusal.
  const Case of_shell{{is(1, {IPPROTO_IP}), is(2, {IP_FREEBIND})}, refuse(EACCES)};
  if (given.shell && given.network) {
    return {pretended, of_shell, {{is(1, {IPPROTO_IP}), is(2, {IP_OPTIONS})}, kRefuse}};
  }
  if (!given.has_host_list) return {pretended};
  std::vector<Case> cases{
      pretended,
      {{is(1, {SOL_SOCKET}), is(2, {SO_BINDTODEVICE, SO_BINDTOIFINDEX})}, kRefuse},
      allow_if({is(1, {SOL_SOCKET})}),
      allow_if({is(1, {IPPROTO_TCP}),
                is(2, {TCP_NODELAY, TCP_MAXSEG, TCP_CORK, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT,
                       TCP_SYNCNT, TCP_QUICKACK, TCP_USER_TIMEOUT, TCP_NOTSENT_LOWAT})}),
      allow_if({is(1, {IPPROTO_IP}), is(2, {IP_TOS, IP_TTL, IP_BIND_ADDRESS_NO_PORT})}),
      allow_if({is(1, {IPPROTO_IPV6}), is(2, {IPV6_V6ONLY, IPV6_TCLASS, IPV6_UNICAST_HOPS})}),
      {{}, refuse(ENOPROTOOPT)}};
  if (given.shell) cases.insert(cases.begin(), of_shell);
  return cases;
}

// `flags` is the argument before the mode.
std::vector<Case> opens_in_proc(unsigned flags) {
  return {
      {{is(flags + 1, {STEPBOX_PROC_MODE}), lacks(flags, O_ACCMODE | O_CREAT | O_PATH)}, kAskHost}};
}

}  // namespace

std::vector<Rule> allow_list(const Circumstances& given) {
  const bool guards_truncation = given.landlock_abi >= kernel::kAbiTruncate;
  const bool connects = given.network || given.has_host_list || given.processes;
  // With Fast Open, a send connects.
  const std::uint32_t refused_sends =
      given.has_host_list || given.shell ? MSG_OOB | MSG_FASTOPEN : MSG_OOB;
  const std::uint32_t with_processes = given.processes ? kAllow : kRefuse;
  // A checkpoint's copy sends no SIGCHLD, which hides it from the code's own wait().
  std::vector<std::uint32_t> clones = {kThreadFlags, SIGCHLD};
  if (given.processes) clones.insert(clones.end(), {0, CLONE_VM | CLONE_VFORK | SIGCHLD});
  // Rust's standard library starts programs with a pair of the second kind.
  std::vector<std::uint32_t> pairs = {SOCK_STREAM};
  if (given.processes && !connects_itself(given)) pairs.push_back(SOCK_SEQPACKET);
  // clang-format off
  std::vector<Rule> rules{
    // Files
    {{kRead, kWrite, kReadv, kWritev, kPread64, kPwrite64, kPreadv, kPwritev, kPreadv2, kPwritev2,
      kLseek, kCopyFileRange, kGetdents, kGetdents64, kFtruncate, kFsync, kFdatasync,
      kSyncFileRange, kFadvise64, kReadahead},
     kAllow, "act on a descriptor, whose rights were checked when it was opened"},
    {{kSendfile}, kAllow,
     "likewise, with an offset: from a socket, it would wait with a pipe locked, and stall the host",
     {when_null(2, refuse(EINVAL))}},
    {{kClose, kDup, kDup2, kDup3, kPipe, kPipe2, kEventfd, kEventfd2},
     kAllow, "manage the process's own descriptors"},
    {{kCloseRange}, kRefuse, "a thread may not hide descriptors in a table of its own",
     {allow_if({lacks(2, kernel::kCloseRangeUnshare)})}},
    {{kOpen}, kAllow, "Landlock checks the path", unchecked_opens(1, guards_truncation)},
    {{kOpenat}, kAllow, "Landlock checks the path", unchecked_opens(2, guards_truncation)},
    {{kCreat, kMkdir, kMkdirat, kRmdir, kUnlink, kUnlinkat, kRename, kRenameat, kRenameat2, kLink,
      kLinkat, kSymlink, kSymlinkat, kMknod, kMknodat},
     kAllow, "Landlock checks the path, and never grants making a device or a socket"},
    {{kTruncate}, guards_truncation ? kAllow : refuse(EACCES), "Landlock checks it from ABI 3"},
    {{kStat, kLstat, kFstat, kNewfstatat, kStatx, kStatfs, kFstatfs, kAccess, kFaccessat,
      kFaccessat2, kReadlink, kReadlinkat, kGetcwd, kChdir, kFchdir, kUmask},
     kAllow, "every import needs them; they show names, sizes and times but no contents"},
    {{kFlock}, kAllow, "libraries lock their caches"},
    {{kFcntl}, kRefuse, "no signals through I/O, leases, watches or larger pipes; SQLite locks",
     {{{is(1, {F_SETFL}), is(2, {O_ASYNC}, O_ASYNC)}, kRefuse},
      allow_if({is(1, {F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD, F_DUPFD_CLOEXEC, F_GETLK,
                       F_SETLK, F_SETLKW, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW,
                       F_GETPIPE_SZ})})}},
    {{kIoctl}, refuse(ENOTTY), "only what isatty and non-blocking I/O need: no device commands",
     {allow_if({is(1, {TCGETS, kernel::kTcgets2, TIOCGWINSZ, FIONREAD, FIONBIO, FIOCLEX,
                       FIONCLEX})})}},
    {{kFallocate}, refuse(EOPNOTSUPP), "claims a disk at once; libc falls back to writing"},

    // Metadata, which Landlock does not guard at any ABI
    {{kChmod, kFchmod, kFchmodat, kFchmodat2, kUtimensat}, kAllow, "the gate decides"},
    {{kUtime, kUtimes, kFutimesat, kChown, kFchown, kLchown, kFchownat},
     kRefuse, "would reach any file of this user"},
    {{kSetxattr, kLsetxattr, kFsetxattr, kGetxattr, kLgetxattr, kFgetxattr, kListxattr,
      kLlistxattr, kFlistxattr, kRemovexattr, kLremovexattr, kFremovexattr},
     refuse(EOPNOTSUPP), "attributes can hold data; callers expect file systems without them"},

    // Memory
    {{kMmap}, kRefuse, "huge pages and growing stacks escape the count of memory",
     {allow_if({lacks(3, MAP_HUGETLB | MAP_GROWSDOWN)})}},
    {{kBrk, kMunmap, kMremap, kMprotect, kMadvise, kMsync, kMincore, kMlock, kMunlock, kMlock2,
      kMlockall, kMunlockall, kMembarrier, kMbind, kGetMempolicy, kSetMempolicy},
     kAllow, "act on the process's own memory"},

    // Waiting and time
    {{kPoll, kPpoll, kSelect, kPselect6, kEpollCreate, kEpollCreate1, kEpollCtl, kEpollWait,
      kEpollPwait, kEpollPwait2, kFutex, kNanosleep, kClockNanosleep, kPause, kSchedYield,
      kRestartSyscall, kWait4, kWaitid},
     kAllow, "wait"},
    {{kClockGettime, kClockGetres, kGettimeofday, kTime, kTimes, kAlarm, kGetitimer, kSetitimer,
      kTimerfdCreate, kTimerfdSettime, kTimerfdGettime},
     kAllow, "read clocks, and set timers that cannot wake a frozen process"},
    {{kTimerCreate}, given.processes ? refuse(ENOSYS) : kRefuse,
     "could send SIGCONT and thaw an idle worker; on ENOSYS timeout(1) falls back quietly"},

    // Threads, processes and signals
    {{kClone}, kRefuse, "a plain thread or a plain fork, for the gate to decide; no namespaces",
     {allow_if({is(0, clones, ~kHarmlessFlags)})}},
    {{kFork, kKill, kTkill, kTgkill, kRtSigqueueinfo, kRtTgsigqueueinfo},
     kAllow, "the gate decides"},
    {{kSetsid, kSetpgid, kPidfdOpen, kPidfdSendSignal, kSeccomp},
     kAllow, "set a worker up; the gate then takes them away"},
    {{kLandlockCreateRuleset, kLandlockAddRule, kLandlockRestrictSelf},
     kAllow, "can only take rights away"},
    {{kExecve, kExecveat, kVfork}, with_processes,
     "if granted; a program inherits the filters and the domain, and gains no privilege"},
    {{kSetuid, kSetgid, kSetreuid, kSetregid, kSetresuid, kSetresgid}, with_processes,
     "make resets its ids as it spawns; with no capability, only those already held can be set"},
    {{kExit, kExitGroup, kSetTidAddress, kSetRobustList, kRseq, kArchPrctl},
     kAllow, "start and end threads"},
    {{kRtSigaction, kRtSigprocmask, kRtSigreturn, kRtSigpending, kRtSigtimedwait, kRtSigsuspend,
      kSigaltstack, kSignalfd, kSignalfd4},
     kAllow, "receive signals"},
    {{kGetpid, kGettid, kGetppid, kGetpgrp, kGetpgid, kGetsid, kGetuid, kGeteuid, kGetgid, kGetegid,
      kGetresuid, kGetresgid, kGetgroups, kCapget, kGetrlimit, kGetrusage, kGetpriority, kGetcpu,
      kUname, kSysinfo, kGetrandom, kSchedGetaffinity, kSchedGetparam, kSchedGetscheduler,
      kSchedGetPriorityMax, kSchedGetPriorityMin, kSchedRrGetInterval},
     kAllow, "only ask"},
    {{kPrlimit64}, kRefuse, "its own limits only, and not the one that stops core dumps",
     {allow_if({is(0, {0}), is(2, {0}), high_half_is_zero(2)}),
      {{is(1, {RLIMIT_CORE})}, kRefuse},
      allow_if({is(0, {0})})}},
    {{kSetrlimit}, kAllow, "likewise", {{{is(0, {RLIMIT_CORE})}, kRefuse}}},
    {{kSchedSetaffinity}, kRefuse, "its own scheduling only", {allow_if({is(0, {0})})}},
    {{kSetpriority}, kRefuse, "its own priority only",
     {allow_if({is(0, {PRIO_PROCESS}), is(1, {0})})}},
    {{kPrctl}, kRefuse, "names, queries and giving up; not dumpability, reaping or outliving a relay",
     {allow_if({is(0, {PR_SET_PDEATHSIG}), is(1, {SIGKILL})}),
      allow_if({is(0, {PR_SET_NAME, PR_GET_NAME, kernel::kPrSetVma, PR_GET_DUMPABLE,
                       PR_GET_SECCOMP, PR_GET_NO_NEW_PRIVS, PR_CAPBSET_READ, PR_CAPBSET_DROP,
                       kernel::kPrGetAuxv, kernel::kPrSveGetVl, kernel::kPrSmeGetVl})})}},

    // Sockets
    {{kSocket}, kRefuse, 
     "TCP and UDP if granted, TCP for a list, Unix streams for processes; never raw or netlink",
     sockets(given)},
    {{kSocketpair}, kRefuse, "asyncio needs a pair; a datagram pair could send to named sockets",
     {allow_if({is(0, {AF_UNIX}), is(1, pairs, kernel::kSocketTypeMask)})}},
    {{kConnect}, connects ? kAllow : kRefuse,
     "outgoing connections, if granted; for a list or with processes, the gate decides"},
    {{kBind, kListen, kAccept, kAccept4}, with_processes,
     "the code can accept only on a listener that the host has made for it"},
    {{kSendto, kSendmmsg}, refuse(EOPNOTSUPP),
     "a connected Unix socket reaches only its peer; urgent data would confuse the host's reads",
     {allow_if({lacks(3, refused_sends)})}},
    {{kSendmsg}, refuse(EOPNOTSUPP), "likewise", {allow_if({lacks(2, refused_sends)})}},
    {{kRecvfrom, kRecvmsg, kRecvmmsg, kShutdown, kGetsockname, kGetpeername, kGetsockopt},
     kAllow, "act on the process's own sockets"},
    {{kSetsockopt}, kAllow,
     "likewise; but a lingering socket could stall the host, and send buffers are not counted",
     socket_options(given)},

    // Named so that the code sees a PermissionError. All the rest get ENOSYS, on which libc falls
    // back from clone3 and openat2, whose flags a filter cannot read.
    {{kPtrace, kProcessVmReadv, kProcessVmWritev, kProcessMadvise, kPidfdGetfd, kKcmp,
      kPerfEventOpen, kMigratePages, kMovePages, kSchedSetparam, kSchedSetscheduler, kSchedSetattr,
      kIoprioSet},
     kRefuse, "inspect or steer other processes"},
    {{kShmget, kShmat, kShmctl, kShmdt, kSemget, kSemop, kSemctl, kMsgget, kMsgsnd, kMsgrcv,
      kMsgctl, kMqOpen, kMqUnlink, kAddKey, kRequestKey, kKeyctl, kInotifyInit, kInotifyInit1},
     kRefuse, "reach state that the user's other processes share"},
    {{kMemfdCreate}, kRefuse, "holds memory that is not counted"},
    {{kIoUringSetup, kIoUringEnter, kIoUringRegister}, kRefuse, "its operations skip this filter"},
    {{kSetgroups, kCapset, kUnshare, kSetns, kChroot, kMount, kUmount2, kBpf, kUserfaultfd},
     kRefuse, "change identity or widen the kernel's surface"},
  };
  // clang-format on
  if (given.has_own_mounts) {
    rules.insert(rules.begin(), {{kUnshare, kMount, kMountSetattr, kChroot, kCapset},
                                 kAllow,
                                 "make a worker's mounts; the seal then takes them away"});
  }
  return rules;
}

std::vector<Rule> gate_rules(const Circumstances& given) {
  const std::uint32_t forks = given.has_listener ? kAskHost : kRefuse;
  const std::uint32_t unasked_signal = given.landlock_abi >= kernel::kAbiScopes ? kAllow : kRefuse;
  const bool has_children = given.processes && given.has_listener;
  const std::uint32_t by_host = given.has_listener ? kAskHost : kRefuse;
  const std::uint32_t metadata = given.has_listener ? kAskHost : kPretend;
  // clang-format off
  std::vector<Rule> rules{
    {{kSetsid}, has_children ? kAskHost : kRefuse, "the host knows its processes by their session"},
    {{kSetpgid}, has_children ? kAllow : kRefuse,
     "a group lies within its session; with no children the host kills by group"},
    {{kChmod, kFchmod, kFchmodat, kFchmodat2}, metadata,
     "the host does it within the workspace; with no host to ask, shutil.copy must not fail"},
    {{kUtimensat}, metadata, "likewise; but Path.touch takes success for 'now' to mean 'exists'",
     given.has_listener ? std::vector<Case>{}
                        : std::vector{when_null(1, kPretend), when_null(2, kRefuse)}},
    {{kConnect}, given.has_host_list || given.processes ? by_host : kAllow,
     "the host connects to those on its list, and to the session's own listeners"},
    {{kPidfdOpen, kPidfdSendSignal}, kRefuse, "the gate could not tell whom a descriptor names"},
    {{kSeccomp}, given.has_own_mounts ? kAllow : kRefuse,
     "a later listener would answer in the host's place; the seal is still to be loaded"},
    {{kFork, kVfork}, forks, "the host allows the fork that it asked for, and children if granted"},
    {{kClone}, forks, "likewise, and threads up to the limit",
     {{{is(0, {CLONE_THREAD}, CLONE_THREAD)}, given.has_listener ? kAskHost : kAllow}}},
    {{kKill, kTkill, kTgkill, kRtSigqueueinfo, kRtTgsigqueueinfo},
     given.has_listener ? kAskHost : unasked_signal,
     "a rollback changes the process id, so only the host or Landlock knows which is its own"},
  };
  if (given.processes) {
    rules.push_back({{kBind, kListen}, by_host, "the host makes each listener; these never go on"});
  }
  if (given.processes && connects_itself(given)) {
    rules.push_back({{kSocket}, kAllow, "the host gives a Unix socket that cannot connect by itself",
                     {{{is(0, {AF_UNIX})}, by_host}}});
  }
  if (given.shell && given.has_listener) {
    constexpr std::string_view kReason = "the host opens the session's own entries in /proc";
    rules.push_back({{kOpen}, kAllow, kReason, opens_in_proc(1)});
    rules.push_back({{kOpenat}, kAllow, kReason, opens_in_proc(2)});
  }
  // clang-format on
  return rules;
}

std::vector<Rule> seal_rules() {
  const auto plain = [](unsigned mode) {
    return std::vector{allow_if({is(mode, {0, S_IFREG, S_IFIFO}, S_IFMT)})};
  };
  constexpr std::string_view kReason = "no socket or whiteout, which only Landlock would refuse";
  return {{{kUnshare, kMount, kMountSetattr, kChroot, kCapset, kSeccomp},
           kRefuse,
           "the set-up is over"},
          {{kMknod}, refuse(EACCES), kReason, plain(1)},
          {{kMknodat}, refuse(EACCES), kReason, plain(2)}};
}

Program seal_filter(Arch arch) { return compile(seal_rules(), kAllow, arch); }

Program template_filter(const Circumstances& given, Arch arch) {
  return compile(allow_list(given), refuse(ENOSYS), arch);
}

Program gate_filter(const Circumstances& given, Arch arch) {
  return compile(gate_rules(given), kAllow, arch);
}

}  // namespace stepbox::confine
