#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stepbox/policy.h"
#include "wire/messages.h"

// How the host starts processes, and how it hears of their end.
//
// To the keeper:   the descriptors [socket, log] ask for a new template.
// To the template: TemplateSetup; after that, a link (wire/link.h) asks for a new worker.
// To a standby:    a Promotion with a link, on its own socket.
namespace stepbox::wire {

// Host and worker may come from two installations (Pool(python=...)).
inline constexpr std::uint32_t kProtocolVersion = 1;

// In the keeper and the template.
inline constexpr int kHostSocketFd = 3;
inline constexpr int kExitReportFd = 4;
// In the keeper alone. The first is /dev/null where there are no pidfds.
inline constexpr int kHostPidFd = 5;
inline constexpr int kWatchdogFd = 6;
inline constexpr int kSuspensionFd = 7;

// From the keeper, as it stops the workers of a stopped host. The host sends it back when it runs
// again. The keeper then continues the workers, and sends another that `is_over`.
struct SuspensionReport {
  std::int64_t nanoseconds = 0;  // On the monotonic clock.
  bool is_over = false;
};

struct ExitReport {
  std::int32_t pid = 0;
  std::int32_t wait_status = 0;
};

// Reaps the children that have ended and reports each on kExitReportFd. Safe in a signal handler.
void report_exits() noexcept;

enum class Promotion : std::uint8_t {
  kRollback,
  kFork,
  kRestore,
  // No promotion: it is to fork another standby like itself, and stay. In place of a link, it gets
  // the socket for the notices of both.
  kCopy,
};

template <>
inline constexpr Confinement kLastOf<Confinement> = Confinement::kOff;

template <>
struct FieldsOf<Protection> {
  static auto get(Protection& protection) {
    return std::tie(protection.name, protection.active, protection.detail);
  }
};

struct TemplateSetup {
  static constexpr auto kType = FrameType::kTemplateSetup;
  std::uint32_t version = kProtocolVersion;
  Confinement confinement = Confinement::kRequired;
  bool network = false;
  std::vector<std::string> preload;
  // Serve one worker before warming up, for the quickest first result.
  bool warm_up_later = false;
  std::optional<std::uint32_t> landlock_abi_cap;
  bool without_listener = false;
  bool processes = false;
  bool has_host_list = false;
  bool shell = false;
  bool without_namespaces = false;

  auto fields() {
    return std::tie(version, confinement, network, preload, warm_up_later, landlock_abi_cap,
                    without_listener, processes, has_host_list, shell, without_namespaces);
  }
};

struct TemplateReady {
  static constexpr auto kType = FrameType::kTemplateReady;
  std::string failure;
  bool is_callers_mistake = false;
  std::vector<Protection> protections;
  bool can_fork = true;
  bool has_own_mounts = false;
  bool hides_files = false;

  auto fields() {
    return std::tie(failure, is_callers_mistake, protections, can_fork, has_own_mounts,
                    hides_files);
  }
};

}  // namespace stepbox::wire
