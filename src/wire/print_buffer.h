#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace stepbox::wire {

// Memory that the host lends a worker during a burst of prints. It spares a system call for each,
// and outlasts a kill. docs/internals/architecture.md has the protocol.
struct PrintBuffer {
  static constexpr std::uint32_t kCapacity = (256U << 10) - 64;
  static constexpr std::uint32_t kRecalled = 1U << 31;

  // How many bytes are written. The worker advances it by compare-and-swap, which fails once the
  // host has added kRecalled.
  std::atomic<std::uint32_t> size;
  alignas(64) std::array<char, kCapacity> bytes;
};

static_assert(std::atomic<std::uint32_t>::is_always_lock_free);

}  // namespace stepbox::wire
