#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/audit.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <random>
#include <set>

#include "confine/kernel.h"
#include "confine/rules.h"

namespace stepbox::confine {
namespace {

using namespace nr;
using kernel::kAllow;
using kernel::kAskHost;
using kernel::refuse;
using Arguments = std::array<std::uint64_t, 6>;

constexpr std::uint32_t kRefused = refuse(EPERM);
constexpr std::uint32_t kUnknown = refuse(ENOSYS);
constexpr std::uint32_t kPastEveryCall = 1024;
constexpr std::uint64_t kHigh = std::uint64_t{1} << 32;
constexpr std::uint64_t kGlibcFork = CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | SIGCHLD;
constexpr std::uint64_t kGlibcThread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM |
                                       CLONE_SIGHAND | CLONE_THREAD | CLONE_SETTLS |
                                       CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;

struct Evaluation {
  std::uint32_t action;
  int steps;
};

// Runs a filter as the kernel would. Throws if it leaves the program or reads outside the call.
Evaluation evaluate(const Program& program, std::uint32_t tag, std::uint32_t number,
                    const Arguments& arguments) {
  seccomp_data call{.nr = static_cast<int>(number), .arch = tag};
  std::ranges::copy(arguments, call.args);
  std::array<std::uint32_t, sizeof call / 4> words{};
  std::memcpy(words.data(), &call, sizeof call);
  std::uint32_t value = 0;
  std::size_t next = 0;
  for (int steps = 1;; ++steps) {
    const sock_filter& step = program.at(next++);
    switch (step.code) {
      case BPF_LD | BPF_W | BPF_ABS:
        value = words.at(step.k / 4);
        break;
      case BPF_ALU | BPF_AND | BPF_K:
        value &= step.k;
        break;
      case BPF_JMP | BPF_JA:
        next += step.k;
        break;
      case BPF_JMP | BPF_JEQ | BPF_K:
        next += value == step.k ? step.jt : step.jf;
        break;
      case BPF_JMP | BPF_JGE | BPF_K:
        next += value >= step.k ? step.jt : step.jf;
        break;
      case BPF_RET | BPF_K:
        return {step.k, steps};
      default:
        throw std::logic_error("unknown instruction");
    }
  }
}

// What a table means, read directly.
std::uint32_t look_up(std::span<const Rule> rules, std::uint32_t otherwise, Arch arch,
                      std::uint32_t number, const Arguments& arguments) {
  const auto holds = [&](const Check& check) {
    const std::uint64_t half = arguments.at(check.argument) >> (check.high_half ? 32 : 0);
    return std::ranges::count(check.values, half & check.mask) > 0;
  };
  for (const Rule& rule : rules) {
    if (std::ranges::none_of(rule.calls, [&](auto call) { return call.number(arch) == number; })) {
      continue;
    }
    for (const Case& exception : rule.unless) {
      if (std::ranges::all_of(exception.all, holds)) return exception.action;
    }
    return rule.action;
  }
  return otherwise;
}

class Filter : public testing::TestWithParam<Arch> {
 protected:
  static std::uint32_t tag() {
    return GetParam() == Arch::kX86_64 ? AUDIT_ARCH_X86_64 : AUDIT_ARCH_AARCH64;
  }

  // What a worker gets: of the two filters' answers, the kernel takes the stricter.
  std::uint32_t verdict(std::uint32_t number, const Arguments& arguments = {}) const {
    const std::uint32_t inherited = evaluate(inherited_, tag(), number, arguments).action;
    return inherited != kAllow ? inherited : evaluate(gate_, tag(), number, arguments).action;
  }
  std::uint32_t verdict(Syscall call, const Arguments& arguments = {}) const {
    return verdict(call.number(GetParam()).value(), arguments);
  }

  void assume(const Circumstances& given) {
    inherited_ = template_filter(given, GetParam());
    gate_ = gate_filter(given, GetParam());
  }
  void SetUp() override { assume({.landlock_abi = 6}); }

  // Compares a compiled table with its meaning at every number, and at each value that it tests.
  static void expect_faithful(const std::vector<Rule>& rules, std::uint32_t otherwise) {
    const Program program = compile(rules, otherwise, GetParam());
    const auto compare = [&](std::uint32_t number, const Arguments& arguments) {
      ASSERT_EQ(evaluate(program, tag(), number, arguments).action,
                look_up(rules, otherwise, GetParam(), number, arguments))
          << "call " << number;
    };
    for (std::uint32_t number = 0; number < kPastEveryCall; ++number) {
      compare(number, {});
      compare(number, {~0ULL, ~0ULL, ~0ULL, ~0ULL, ~0ULL, ~0ULL});
    }
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the cases must repeat.
    for (const Rule& rule : rules) {
      for (const Case& exception : rule.unless) {
        for (int round = 0; round < 50; ++round) {
          Arguments arguments{};
          for (const Check& check : exception.all) {
            const std::uint64_t value = check.values[random() % check.values.size()];
            arguments.at(check.argument) |= value << (check.high_half ? 32 : 0);
          }
          if (round % 2 == 1) arguments.at(random() % 4) ^= std::uint64_t{1} << (random() % 40);
          if (const auto number = rule.calls[0].number(GetParam())) compare(*number, arguments);
        }
      }
    }
  }

  Program inherited_;
  Program gate_;
};

TEST_P(Filter, DoesWhatItsTableSaysForEveryNumber) {
  for (const int abi : {1, 3, 6}) {
    for (const bool network : {false, true}) {
      expect_faithful(allow_list({network, abi, true, abi == 3}), kUnknown);
      expect_faithful(gate_rules({network, abi, network, abi == 3}), kAllow);
    }
  }
}

TEST_P(Filter, ReachesTargetsTooFarForOneJump) {
  std::vector<Rule> rules;
  for (int number = 0; number < 600; number += 2) {
    const auto value = static_cast<std::uint32_t>(number);
    rules.push_back({{{number, number}}, refuse(number), "", {{{{1, {value}}}, kAllow}}});
  }
  expect_faithful(rules, kUnknown);
}

TEST_P(Filter, GivesEachCallOneRowAndEachRowAReason) {
  std::set<std::uint32_t> seen;
  for (const Rule& rule : allow_list({})) {
    EXPECT_FALSE(rule.reason.empty());
    for (const Syscall& call : rule.calls) {
      if (const auto number = call.number(GetParam())) {
        EXPECT_TRUE(seen.insert(*number).second) << *number;
      }
    }
  }
}

TEST_P(Filter, KillsCallsOfAnotherArchitecture) {
  for (const std::uint32_t other : std::array<std::uint32_t, 4>{
           AUDIT_ARCH_I386, AUDIT_ARCH_ARM, AUDIT_ARCH_X86_64, AUDIT_ARCH_AARCH64}) {
    if (other == tag()) continue;
    for (std::uint32_t number = 0; number < kPastEveryCall; ++number) {
      ASSERT_EQ(evaluate(inherited_, other, number, {}).action, SECCOMP_RET_KILL_PROCESS);
    }
  }
}

TEST_P(Filter, KnowsNoX32NegativeOrFutureCall) {
  for (std::uint32_t number = 0; number < kPastEveryCall; ++number) {
    ASSERT_EQ(verdict(number | kernel::kX32Bit), kUnknown);
    ASSERT_EQ(verdict(~number), kUnknown);
    ASSERT_EQ(verdict(453 + number), kUnknown);
  }
}

TEST_P(Filter, DecidesInFewSteps) {
  EXPECT_LE(gate_.size(), 50U);
  EXPECT_LE(inherited_.size(), 300U);
  for (std::uint32_t number = 0; number < kPastEveryCall; ++number) {
    ASSERT_LE(evaluate(inherited_, tag(), number, {}).steps, 30) << number;
  }
}

TEST_P(Filter, NeverAllowsCallsThatReachOutside) {
  // clone3, openat2, the new mount calls, memfd_secret, open_by_handle_at, name_to_handle_at,
  // fanotify_init, personality, sync, syslog, init_module, reboot, vmsplice.
  const std::vector<Syscall> unlisted = {{435, 435}, {437, 437}, {428, 428}, {429, 429}, {430, 430},
                                         {447, 447}, {304, 265}, {303, 264}, {300, 262}, {135, 92},
                                         {162, 81},  {103, 116}, {175, 105}, {169, 142}, {278, 75}};
  assume({.network = true, .landlock_abi = 9});
  for (const Syscall call : unlisted) EXPECT_EQ(verdict(call), kUnknown) << call.x86_64;
  for (const Syscall call :
       {kExecve,      kExecveat,        kPtrace, kProcessVmReadv, kProcessVmWritev, kPidfdOpen,
        kPidfdGetfd,  kPidfdSendSignal, kSetsid, kSetpgid,        kSeccomp,         kIoUringSetup,
        kMemfdCreate, kTimerCreate,     kShmget, kKeyctl,         kUnshare,         kSetns,
        kBind,        kListen,          kFchown, kFchownat,       kInotifyInit1}) {
    EXPECT_EQ(verdict(call), kRefused) << call.x86_64;
  }
}

TEST_P(Filter, ChangesNoMetadataItself) {
  for (const Syscall call : {kFchmod, kFchmodat, kFchmodat2, kUtimensat})
    EXPECT_EQ(verdict(call), kAskHost);
  assume({.landlock_abi = 6, .has_listener = false});
  for (const Syscall call : {kFchmod, kFchmodat, kFchmodat2}) EXPECT_EQ(verdict(call), refuse(0));
  EXPECT_EQ(verdict(kUtimensat, {0, 8, 8}), refuse(0));
  EXPECT_EQ(verdict(kUtimensat, {0, 8, 0}), kRefused);
  EXPECT_EQ(verdict(kFsetxattr), refuse(EOPNOTSUPP));
}

TEST_P(Filter, SendsOnlyPlainForksAndThreadsToTheHost) {
  EXPECT_EQ(verdict(kClone, {kGlibcFork}), kAskHost);
  EXPECT_EQ(verdict(kClone, {kGlibcThread}), kAskHost);
  EXPECT_EQ(verdict(kClone, {kGlibcThread & ~CLONE_FILES}), kRefused);
  EXPECT_EQ(verdict(kClone, {SIGCONT}), kRefused);
  for (const unsigned flag : {CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_PARENT,
                              CLONE_VFORK, CLONE_PIDFD, CLONE_UNTRACED}) {
    EXPECT_EQ(verdict(kClone, {kGlibcFork | flag}), kRefused) << flag;
    EXPECT_EQ(verdict(kClone, {kGlibcThread | flag}), kRefused) << flag;
  }
  EXPECT_EQ(verdict(kClone, {kGlibcFork | CLONE_VM}), kRefused);
}

TEST_P(Filter, WithProcessesStillSendsEachForkAndSessionToTheHost) {
  constexpr std::uint64_t kSpawn = CLONE_VM | CLONE_VFORK | SIGCHLD;
  EXPECT_EQ(verdict(kClone, {kSpawn}), kRefused);
  assume({.landlock_abi = 1, .processes = true});
  for (const std::uint64_t flags : {kSpawn, kGlibcFork}) {
    EXPECT_EQ(verdict(kClone, {flags}), kAskHost);
    for (const unsigned flag :
         {CLONE_NEWUSER, CLONE_NEWPID, CLONE_PARENT, CLONE_FILES, CLONE_PIDFD}) {
      EXPECT_EQ(verdict(kClone, {flags | flag}), kRefused) << flag;
    }
  }
  EXPECT_EQ(verdict(kClone, {kGlibcFork | CLONE_VM}), kRefused);
  EXPECT_EQ(verdict(kClone, {SIGCONT}), kRefused);
  for (const Syscall call : {kSetsid, kKill, kTgkill}) EXPECT_EQ(verdict(call), kAskHost);
  if (kVfork.number(GetParam())) EXPECT_EQ(verdict(kVfork), kAskHost);
  EXPECT_EQ(verdict(kExecve), kAllow);
}

TEST_P(Filter, ProcessesChangeNoOtherCall) {
  const std::vector changed{kExecve, kExecveat, kVfork,    kSetsid,   kSetpgid,   kTimerCreate,
                            kSetuid, kSetgid,   kSetreuid, kSetregid, kSetresuid, kSetresgid,
                            kClone,  kConnect,  kBind,     kListen,   kAccept,    kAccept4};
  std::vector<std::uint32_t> before(kPastEveryCall);
  for (std::uint32_t number = 0; number < kPastEveryCall; ++number) {
    before[number] = verdict(number);
  }
  assume({.landlock_abi = 6, .processes = true});
  for (std::uint32_t number = 0; number < kPastEveryCall; ++number) {
    const auto is_it = [&](Syscall call) { return call.number(GetParam()) == number; };
    EXPECT_TRUE(verdict(number) == before[number] || std::ranges::any_of(changed, is_it)) << number;
  }
}

TEST_P(Filter, WithoutAListenerAllowsThreadsButNoFork) {
  assume({.landlock_abi = 6, .has_listener = false});
  EXPECT_EQ(verdict(kClone, {kGlibcThread}), kAllow);
  EXPECT_EQ(verdict(kClone, {kGlibcFork}), kRefused);
}

TEST_P(Filter, LeavesSignalsToWhoeverCanJudgeThem) {
  for (const Syscall call : {kKill, kTkill, kTgkill, kRtSigqueueinfo, kRtTgsigqueueinfo}) {
    assume({.landlock_abi = 1});
    EXPECT_EQ(verdict(call), kAskHost);
    assume({.landlock_abi = 5, .has_listener = false});
    EXPECT_EQ(verdict(call), kRefused);
    assume({.landlock_abi = 6, .has_listener = false});
    EXPECT_EQ(verdict(call), kAllow);
  }
}

TEST_P(Filter, GuardsTruncationWhereLandlockDoesNot) {
  EXPECT_EQ(verdict(kTruncate), kAllow);
  EXPECT_EQ(verdict(kOpenat, {0, 0, O_ACCMODE}), refuse(EACCES));
  assume({.landlock_abi = 2});
  EXPECT_EQ(verdict(kTruncate), refuse(EACCES));
  EXPECT_EQ(verdict(kOpenat, {0, 0, O_RDONLY | O_TRUNC}), refuse(EACCES));
  EXPECT_EQ(verdict(kOpenat, {0, 0, O_WRONLY | O_TRUNC}), kAllow);
}

TEST_P(Filter, AllowsOnlyIpSocketsAndOnlyIfGranted) {
  EXPECT_EQ(verdict(kSocket, {AF_INET, SOCK_STREAM}), kRefused);
  EXPECT_EQ(verdict(kConnect), kRefused);
  assume({.network = true});
  for (std::uint64_t family = 0; family < 64; ++family) {
    const bool is_ip = family == AF_INET || family == AF_INET6;
    EXPECT_EQ(verdict(kSocket, {family, SOCK_STREAM | SOCK_CLOEXEC}), is_ip ? kAllow : kRefused);
  }
  EXPECT_EQ(verdict(kSocket, {AF_INET, SOCK_RAW}), kRefused);
  EXPECT_EQ(verdict(kSocket, {AF_INET, SOCK_STREAM, IPPROTO_SCTP}), kRefused);
  EXPECT_EQ(verdict(kSocketpair, {AF_UNIX, SOCK_STREAM}), kAllow);
  EXPECT_EQ(verdict(kSocketpair, {AF_UNIX, SOCK_DGRAM}), kRefused);
}

TEST_P(Filter, LeavesOnlyTheHostToConnectUnderAList) {
  const Circumstances listed{.landlock_abi = 1, .has_host_list = true};
  assume(listed);
  expect_faithful(allow_list(listed), kUnknown);
  EXPECT_EQ(verdict(kConnect), kernel::kAskHost);
  EXPECT_EQ(verdict(kSocket, {AF_INET6, SOCK_STREAM | SOCK_NONBLOCK}), kAllow);
  EXPECT_EQ(verdict(kSocket, {AF_INET, SOCK_DGRAM}), kRefused);
  EXPECT_EQ(verdict(kSocket, {AF_INET, SOCK_STREAM, IPPROTO_MPTCP}), kRefused);
  EXPECT_EQ(verdict(kSendto, {0, 0, 0, MSG_FASTOPEN}), refuse(EOPNOTSUPP));
  EXPECT_EQ(verdict(kSendmmsg, {0, 0, 0, MSG_FASTOPEN}), refuse(EOPNOTSUPP));
  EXPECT_EQ(verdict(kSendmsg, {0, 0, MSG_FASTOPEN}), refuse(EOPNOTSUPP));
  EXPECT_EQ(verdict(kSetsockopt, {0, SOL_SOCKET, SO_KEEPALIVE}), kAllow);
  EXPECT_EQ(verdict(kSetsockopt, {0, SOL_SOCKET, SO_BINDTODEVICE}), kRefused);
  EXPECT_EQ(verdict(kSetsockopt, {0, IPPROTO_IP, IP_OPTIONS}), refuse(ENOPROTOOPT));
  EXPECT_EQ(verdict(kSetsockopt, {0, IPPROTO_IPV6, IPV6_RTHDR}), refuse(ENOPROTOOPT));
  EXPECT_EQ(verdict(kSetsockopt, {0, IPPROTO_IPV6, IPV6_2292PKTOPTIONS}), refuse(ENOPROTOOPT));
  assume({.has_listener = false, .has_host_list = true});
  EXPECT_EQ(verdict(kConnect), kRefused);
}

TEST_P(Filter, WithProcessesLeavesOnlyTheHostToBindAndListen) {
  for (const bool network : {false, true}) {
    assume({.network = network, .landlock_abi = 1, .processes = true});
    for (const Syscall call : {kBind, kListen, kConnect}) EXPECT_EQ(verdict(call), kAskHost);
    EXPECT_EQ(verdict(kSocket, {AF_UNIX, SOCK_DGRAM}), kRefused);
    // Where a connect() may go on, no Unix socket must be able to connect.
    EXPECT_EQ(verdict(kSocket, {AF_UNIX, SOCK_STREAM}), network ? kAskHost : kAllow);
    EXPECT_EQ(verdict(kSocketpair, {AF_UNIX, SOCK_SEQPACKET}), network ? kRefused : kAllow);
  }
}

TEST_P(Filter, UnderAShellAsksTheHostOnlyForSocketsAndMarkedOpens) {
  for (const bool network : {false, true}) {
    const Circumstances shell{.network = network,
                              .landlock_abi = 6,
                              .processes = true,
                              .has_host_list = !network,
                              .shell = true};
    assume(shell);
    expect_faithful(allow_list(shell), kUnknown);
    expect_faithful(gate_rules(shell), kAllow);
    for (const Syscall call : {kBind, kListen, kConnect}) EXPECT_EQ(verdict(call), kAskHost);
    EXPECT_EQ(verdict(kSendto, {0, 0, 0, MSG_FASTOPEN}), refuse(EOPNOTSUPP));
    EXPECT_NE(verdict(kSetsockopt, {0, IPPROTO_IP, IP_OPTIONS}), kAllow);
    EXPECT_EQ(verdict(kOpenat, {0, 0, O_RDONLY, 0660}), kAskHost);
    EXPECT_EQ(verdict(kOpenat, {0, 0, O_RDONLY, 0}), kAllow);
    EXPECT_EQ(verdict(kOpenat, {0, 0, O_WRONLY | O_CREAT, 0660}), kAllow);
  }
}

TEST_P(Filter, TheSealTakesAwayAllThatOwnMountsAdd) {
  Circumstances shell{.landlock_abi = 6, .processes = true, .has_host_list = true, .shell = true};
  assume(shell);
  std::vector<std::uint32_t> before(kPastEveryCall);
  for (std::uint32_t number = 0; number < kPastEveryCall; ++number)
    before[number] = verdict(number);
  shell.has_own_mounts = true;
  assume(shell);
  const Program seal = seal_filter(GetParam());
  for (std::uint32_t number = 0; number < kPastEveryCall; ++number) {
    EXPECT_TRUE(verdict(number) == before[number] ||
                evaluate(seal, tag(), number, {}).action == kRefused)
        << number;
  }
}

TEST_P(Filter, KeepsSocketsFromStallingTheHost) {
  EXPECT_EQ(verdict(kSendto, {0, 0, 0, MSG_NOSIGNAL}), kAllow);
  EXPECT_EQ(verdict(kSendto, {0, 0, 0, MSG_OOB}), refuse(EOPNOTSUPP));
  EXPECT_EQ(verdict(kSendmsg, {0, 0, MSG_OOB}), refuse(EOPNOTSUPP));
  EXPECT_EQ(verdict(kSetsockopt, {0, SOL_SOCKET, SO_KEEPALIVE}), kAllow);
  EXPECT_EQ(verdict(kSetsockopt, {0, SOL_SOCKET, SO_LINGER}), refuse(0));
}

TEST_P(Filter, KeepsSocketBuffersSmall) {
  EXPECT_EQ(verdict(kSetsockopt, {0, SOL_SOCKET, SO_SNDBUF}), refuse(0));
}

// On a terminal, O_ASYNC alone aims SIGIO at the foreground processes.
TEST_P(Filter, AllowsNoSignalsThroughIo) {
  EXPECT_EQ(verdict(kFcntl, {0, F_SETFL, O_NONBLOCK}), kAllow);
  EXPECT_EQ(verdict(kFcntl, {0, F_SETFL, O_NONBLOCK | O_ASYNC}), kRefused);
  for (const unsigned command : {F_SETOWN, F_SETOWN_EX, F_SETSIG, F_SETLEASE, F_NOTIFY}) {
    EXPECT_EQ(verdict(kFcntl, {0, command}), kRefused);
  }
  for (const unsigned command : {FIOASYNC, FIOSETOWN, SIOCSPGRP}) {
    EXPECT_EQ(verdict(kIoctl, {0, command}), refuse(ENOTTY));
  }
}

TEST_P(Filter, IsNotFooledByTheHighHalfOfAnArgument) {
  EXPECT_EQ(verdict(kIoctl, {0, kHigh | TIOCSTI}), refuse(ENOTTY));
  EXPECT_EQ(verdict(kFcntl, {0, kHigh | F_SETOWN}), kRefused);
  EXPECT_EQ(verdict(kPrctl, {kHigh | PR_SET_PDEATHSIG}), kRefused);
  EXPECT_EQ(verdict(kMmap, {0, 0, 0, kHigh | MAP_GROWSDOWN}), kRefused);
  EXPECT_EQ(verdict(kPrlimit64, {0, kHigh | RLIMIT_CORE, kHigh}), kRefused);
}

TEST_P(Filter, LimitsAndSchedulesOnlyItself) {
  EXPECT_EQ(verdict(kPrlimit64, {0, RLIMIT_NOFILE, 8}), kAllow);
  EXPECT_EQ(verdict(kPrlimit64, {0, RLIMIT_CORE, 0}), kAllow);
  EXPECT_EQ(verdict(kPrlimit64, {77, RLIMIT_NOFILE, 8}), kRefused);
  EXPECT_EQ(verdict(kSchedSetaffinity, {77}), kRefused);
  EXPECT_EQ(verdict(kSetpriority, {PRIO_PROCESS, 0}), kAllow);
  EXPECT_EQ(verdict(kSetpriority, {PRIO_USER, 0}), kRefused);
}

INSTANTIATE_TEST_SUITE_P(Both, Filter, testing::Values(Arch::kX86_64, Arch::kAarch64),
                         [](const auto& given) {
                           return given.param == Arch::kX86_64 ? "X86_64" : "Aarch64";
                         });

}  // namespace
}  // namespace stepbox::confine
