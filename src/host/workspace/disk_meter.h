#pragma once

#include <sys/types.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "sys/clock.h"
#include "sys/tree.h"

namespace stepbox::host {

// Measures a workspace's growth. Walking it is slow, so the file system's own counters decide when
// a walk is worth making.
//
// Any thread may use it. All but step() and end_step() can block on the file system, so no other
// lock may be held meanwhile.
class DiskMeter {
 public:
  // What a session shares with its forks.
  struct Origin {
    std::string path;
    // From which growth counts. The first step with a limit measures it.
    std::optional<std::uint64_t> size{};
    // It counts too. Empty if there is none.
    std::string private_folder{};
  };

  explicit DiskMeter(Origin origin) : origin_(std::move(origin)) {}
  Origin origin();

  // Changes at the end of each step, so that a late look is not taken for one at the next.
  std::uint64_t step() const { return step_; }
  // `seen_growth` is FileIndex::growth, which others' deletions cannot hide as they do free space.
  void end_step(std::uint64_t seen_growth) {
    seen_growth_ = std::max(seen_growth_.load(), seen_growth);
    ++step_;
  }

  void begin_step(pid_t worker, std::optional<std::uint64_t> limit);
  // These two return the growth, if the step took it past the limit. The deleted files of the
  // `children` count too, like the worker's.
  std::optional<std::uint64_t> look_during(std::uint64_t step, std::vector<pid_t> children);
  std::optional<std::uint64_t> look_after_step(std::vector<pid_t> children);
  // The same for background jobs, from the end of one step to the beginning of the next.
  std::optional<std::uint64_t> look_between_steps(pid_t worker, std::optional<std::uint64_t> limit,
                                                  std::vector<pid_t> children);
  // It was past the limit before the last step.
  bool was_full() const { return was_full_; }

 private:
  struct Counters {
    std::uint64_t free_bytes = 0;
    std::uint64_t free_inodes = 0;
    bool are_prompt = false;
    std::uint64_t seen_growth = 0;

    bool operator==(const Counters&) const = default;
  };

  Counters read_counters() const;
  void measure_afresh();
  void start_walk_if_due();
  // Stops early once the count has passed `enough`.
  void walk_for(sys::Duration slice, std::uint64_t enough);
  std::uint64_t ceiling() const;
  std::optional<std::uint64_t> excess() const;

  std::atomic<std::uint64_t> step_ = 0;
  std::atomic<std::uint64_t> seen_growth_ = 0;
  std::atomic<bool> was_full_ = false;
  std::mutex mutex_;
  std::optional<std::uint64_t> step_before_pause_;
  Origin origin_;
  pid_t worker_ = 0;
  std::vector<pid_t> children_;
  std::optional<std::uint64_t> limit_;
  std::uint64_t size_before_step_ = 0;
  std::uint64_t size_ = 0;
  bool size_is_partial_ = false;
  std::unique_ptr<sys::TreeWalk> walk_;
  Counters counters_at_walk_;
  sys::Instant walk_ended_;
  sys::Instant last_look_;
  sys::Duration walk_cost_{};
};

}  // namespace stepbox::host
