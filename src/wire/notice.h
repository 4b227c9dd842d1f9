#pragma once

#include <array>
#include <cstdint>

// Notices are fixed-size datagrams on a session's control socket. They bypass the channel because
// signal handlers send them, and because the host must hear them while a tool holds its thread.
namespace stepbox::wire {

enum class InnerLimit : std::uint32_t { kAllocation, kOperations, kWhileIterations };

enum class NoticeKind : std::uint32_t {
  // A new worker. Carries its pidfd and, if it has a gate, the listener. If `detail` is kIsRelayed,
  // it carries nothing, and follows another that carries the line to its relay.
  kHello,
  kSample,       // The answer to the sample signal. `detail` is 1 if Done has been sent.
  kLimit,        // `detail` is an InnerLimit. The worker waits for a kill or an interrupt.
  kFault,        // `detail` is the fatal signal.
  kExit,         // The code called os._exit, or C's exit.
  kChannelLost,  // The code closed or replaced the channel.
  // From the worker after a checkpoint. `detail` is an errno or kThreadsNotParked, `amount` the
  // number of threads that the copy lacks, and `operations` the copy's pid.
  kForked,
  // From the standby, with the socket for its promotion. The kernel adds its pid. `detail` has the
  // bits of StandbyTrait, and `amount` is the number of threads that it will start. `operations` is
  // a digest of the files that it has open or mapped. The frames name the sockets and pipes that it
  // shares with the worker.
  kParked,
  // In a checkpoint, each with a socket for the answer: the worker's /proc/PID/maps; its fdinfo for
  // the descriptor `detail`; and, with two pipes more, that tee(2) be called on them.
  kNeedsMemoryMap,
  kNeedsDescriptorInfo,
  kNeedsPipeCopy,
  // Likewise, but at any time, from a worker that has no /proc: with one descriptor more, its link
  // in /proc, or a new description of it with the flags `detail`; and the worker's count of
  // threads.
  kNeedsDescriptorName,
  kNeedsNewDescription,
  kNeedsThreadCount,
};

inline constexpr std::uint32_t kIsRelayed = 1;
inline constexpr std::uint32_t kThreadsNotParked = 1 << 16;

enum StandbyTrait : std::uint32_t {
  kHasPythonThreads = 1,
  // Its threads and the worker's would wait on the same descriptors.
  kSharesWakeUps = 2,
  // Some anonymous memory is still the worker's too.
  kSharesMemory = 4,
  // An epoll or the like is still the worker's too, or lacks a registration.
  kLacksEventSources = 8,
  // A thread runs, or waits for a clock or a descriptor.
  kHasWakingThreads = 16,
};

struct NoticeFrame {
  std::uint32_t step = 0;
  std::uint32_t line = 0;
  std::array<char, 56> function{};
};

struct Notice {
  static constexpr std::uint32_t kMaxFrames = 16;
  static constexpr std::uint64_t kNotCounted = UINT64_MAX;

  NoticeKind kind = NoticeKind::kHello;
  std::uint32_t detail = 0;
  std::uint64_t amount = 0;
  std::uint64_t operations = kNotCounted;
  // The code's own frames, innermost first. `depth` counts those that did not fit too. After them,
  // up to the first empty one, comes the innermost frame of each other thread.
  std::uint32_t depth = 0;
  std::uint32_t frame_count = 0;
  std::array<NoticeFrame, kMaxFrames> frames{};
};

// Real-time signals near the top of the range, which libraries leave alone.
inline constexpr int kSampleSignal = 61;
inline constexpr int kInterruptSignal = 62;

}  // namespace stepbox::wire
