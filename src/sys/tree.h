#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sys/fd.h"

// Folders whose contents are hostile: links, FIFOs, mode-000 folders, any depth or width.
// Nothing here follows a link, crosses a mount, recurses or holds more than a few descriptors.
namespace stepbox::sys {

inline constexpr std::uint64_t kLeastEntrySize = 4096;

// What /proc adds to the path by which a file was opened, once that name is gone.
inline constexpr std::string_view kDeletedSuffix = " (deleted)";

// The code can make a folder that its owner may fill but not list. This lends the right for a
// moment.
Fd open_for_listing(int parent, const char* name);

// Visits each name but "." and ".." in a folder that was just opened. False if it cannot be read.
bool for_each_name(int folder, const std::function<void(const char*)>& visit);

// The same, for a path that is trusted.
bool for_each_name(const std::string& path, const std::function<void(const char*)>& visit);

// Removes `path` and all below it. False if something was left.
bool remove_tree(const std::string& path) noexcept;

// Adds up the space that a folder takes, a slice of time at a go, so that a huge one cannot
// stall its caller. Every entry counts as at least one block, so empty files are not free.
class TreeWalk {
 public:
  // Files that the holders (0: nobody) have unlinked but keep open are counted too.
  TreeWalk(const std::string& path, pid_t holder, std::vector<pid_t> other_holders = {});
  ~TreeWalk();

  // Before the first slice: counts this folder too.
  void add_folder(const std::string& path);

  // The total in bytes once the walk is complete.
  std::optional<std::uint64_t> advance(std::chrono::nanoseconds slice);

  // What has been counted so far.
  std::uint64_t counted() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace stepbox::sys
