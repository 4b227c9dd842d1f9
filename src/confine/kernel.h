#pragma once

#include <linux/ioctl.h>
#include <linux/seccomp.h>

#include <cstdint>

// The kernel's constants that the headers of a supported system may lack.
namespace stepbox::confine::kernel {

// seccomp
inline constexpr std::uint32_t kAllow = SECCOMP_RET_ALLOW;
inline constexpr std::uint32_t kAskHost = 0x7FC00000;
constexpr std::uint32_t refuse(int error) {
  return SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(error);
}
inline constexpr std::uint32_t kX32Bit = 0x40000000;
inline constexpr unsigned kNewListener = 1U << 3;
inline constexpr unsigned kWaitKillable = 1U << 5;  // Linux 5.19

// seccomp_unotify(2)
struct Notification {
  std::uint64_t id = 0;
  std::uint32_t pid = 0;
  std::uint32_t flags = 0;
  seccomp_data data{};
};

struct Response {
  std::uint64_t id = 0;
  std::int64_t value = 0;
  std::int32_t error = 0;
  std::uint32_t flags = 0;
};

struct AddedDescriptor {
  std::uint64_t id = 0;
  std::uint32_t flags = 0;
  std::uint32_t ours = 0;
  std::uint32_t theirs = 0;
  std::uint32_t their_flags = 0;
};

inline constexpr unsigned long kReceive = _IOWR('!', 0, Notification);
inline constexpr unsigned long kRespond = _IOWR('!', 1, Response);
inline constexpr unsigned long kIsWaiting = _IOW('!', 2, std::uint64_t);
inline constexpr unsigned long kAddDescriptor = _IOW('!', 3, AddedDescriptor);
inline constexpr std::uint32_t kContinue = 1;
inline constexpr std::uint32_t kAtGivenNumber = 1;

// Arguments
inline constexpr std::uint32_t kTcgets2 = 0x802C542A;
inline constexpr std::uint32_t kPrSetVma = 0x53564D41;
inline constexpr std::uint32_t kPrGetAuxv = 0x41555856;
inline constexpr std::uint32_t kPrSveGetVl = 51;
inline constexpr std::uint32_t kPrSmeGetVl = 64;
inline constexpr std::uint32_t kCloseRangeUnshare = 1U << 1;
inline constexpr std::uint32_t kSocketTypeMask = 0xF;

// mount_setattr
inline constexpr unsigned kAtRecursive = 0x8000;
inline constexpr std::uint64_t kMountReadOnly = 1;
inline constexpr std::uint64_t kMountNoSetId = 2;
inline constexpr std::uint64_t kMountNoDevices = 4;
inline constexpr std::uint64_t kMountNoPrograms = 8;
inline constexpr std::uint64_t kMountNoLinks = 0x200000;  // Linux 5.14

struct MountAttributes {
  std::uint64_t set = 0;
  std::uint64_t clear = 0;
  std::uint64_t propagation = 0;
  std::uint64_t user_namespace = 0;
};

// Landlock
inline constexpr unsigned kQueryAbi = 1;
inline constexpr int kRulePathBeneath = 1;

inline constexpr std::uint64_t kExecute = 1U << 0;
inline constexpr std::uint64_t kWriteFile = 1U << 1;
inline constexpr std::uint64_t kReadFile = 1U << 2;
inline constexpr std::uint64_t kReadFolder = 1U << 3;
inline constexpr std::uint64_t kRemoveFolder = 1U << 4;
inline constexpr std::uint64_t kRemoveFile = 1U << 5;
inline constexpr std::uint64_t kMakeCharDevice = 1U << 6;
inline constexpr std::uint64_t kMakeFolder = 1U << 7;
inline constexpr std::uint64_t kMakeFile = 1U << 8;
inline constexpr std::uint64_t kMakeSocket = 1U << 9;
inline constexpr std::uint64_t kMakeFifo = 1U << 10;
inline constexpr std::uint64_t kMakeBlockDevice = 1U << 11;
inline constexpr std::uint64_t kMakeSymlink = 1U << 12;
inline constexpr std::uint64_t kRefer = 1U << 13;
inline constexpr std::uint64_t kTruncate = 1U << 14;
inline constexpr std::uint64_t kDeviceIoctl = 1U << 15;
inline constexpr std::uint64_t kResolveUnix = 1U << 16;

inline constexpr std::uint64_t kBindTcp = 1U << 0;
inline constexpr std::uint64_t kConnectTcp = 1U << 1;

inline constexpr std::uint64_t kScopeAbstractSockets = 1U << 0;
inline constexpr std::uint64_t kScopeSignals = 1U << 1;

// The ABI that brought each feature.
inline constexpr int kAbiRefer = 2;
inline constexpr int kAbiTruncate = 3;
inline constexpr int kAbiTcp = 4;
inline constexpr int kAbiDeviceIoctl = 5;
inline constexpr int kAbiScopes = 6;
inline constexpr int kAbiResolveUnix = 9;

// An older kernel accepts the longer form as long as the fields that it lacks are zero.
struct RulesetAttributes {
  std::uint64_t files = 0;
  std::uint64_t network = 0;
  std::uint64_t scopes = 0;
};

struct [[gnu::packed]] PathBeneath {
  std::uint64_t allowed;
  std::int32_t fd;
};

}  // namespace stepbox::confine::kernel
