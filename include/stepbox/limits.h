#pragma once

#include <cstdint>
#include <optional>

namespace stepbox {

// What a step may use. An empty field turns its limit off. See docs/reference/limits.md.
struct Limits {
  // Seconds.
  std::optional<double> timeout = 30;
  std::optional<double> total_timeout = 1800;
  std::optional<double> cpu_time{};
  std::optional<double> tool_timeout{};

  // Bytes.
  std::optional<std::uint64_t> memory = std::uint64_t{2} << 30;
  std::optional<std::uint64_t> disk = std::uint64_t{1} << 30;
  std::optional<std::uint64_t> value_size = std::uint64_t{256} << 20;

  // Counts.
  std::optional<std::uint64_t> output = 50'000;
  std::optional<std::uint64_t> int_bits = 10'000'000;
  std::optional<std::uint64_t> operations{};
  std::optional<std::uint64_t> while_iterations{};
  std::optional<std::uint64_t> tool_calls = 10'000;
  std::optional<std::uint64_t> threads = 64;
  // Child processes, where the policy grants them.
  std::optional<std::uint64_t> processes = 32;
  // Held at once. A step cannot change it.
  std::optional<std::uint64_t> checkpoints = 32;
};

// The largest step, in bytes of UTF-8.
inline constexpr std::uint64_t kMaxSourceSize = std::uint64_t{4} << 20;

}  // namespace stepbox
