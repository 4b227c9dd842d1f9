#include "host/workspace/tracked_folder.h"

#include <algorithm>
#include <cstdlib>

#include "sys/beneath.h"
#include "sys/process_wide.h"

namespace stepbox::host {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<TrackedFolder>> folders;
};

// A workspace such as /tmp holds the pools' own folders, and in them the copies of its files.
std::string prefix_of_pool_folders(const RootFolder& root) {
  const char* chosen = std::getenv("TMPDIR");
  const auto inside = root.relative(RootFolder(chosen != nullptr ? chosen : "/tmp").path());
  return inside ? sys::join(*inside, "stepbox-") : "";
}

}  // namespace

bool Change::is_real(const Entry* now) const {
  if (!before || now == nullptr) return before || now != nullptr;
  if (before->status.is_folder()) return !now->status.is_folder();
  return was_written || !now->status.has_content_of(before->status);
}

void extend(Changes& earlier, const Changes& later) {
  for (const auto& [path, change] : later) {
    Change& first = earlier.try_emplace(path, change).first->second;
    first.was_written |= change.was_written;
    first.was_mapped |= change.was_mapped;
  }
}

std::shared_ptr<TrackedFolder> TrackedFolder::at(const std::string& path) {
  RootFolder root(path);
  auto& registry = sys::process_wide<Registry>();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.folders, [](const auto& item) { return item.second.expired(); });
  std::weak_ptr<TrackedFolder>& known = registry.folders[root.path()];
  std::shared_ptr<TrackedFolder> folder = known.lock();
  if (!folder) known = folder = std::make_shared<TrackedFolder>(std::move(root));
  return folder;
}

TrackedFolder::TrackedFolder(RootFolder root, FileIndex::Capacity capacity)
    : root_(std::move(root)),
      index_(root_, prefix_of_pool_folders(root_), std::bind_front(&TrackedFolder::record, this),
             capacity) {}

std::ptrdiff_t TrackedFolder::running_steps() const {
  return std::ranges::count_if(logs_, &ChangeLog::is_in_step);
}

bool TrackedFolder::has_several_sessions() const {
  return std::ranges::count_if(logs_, &ChangeLog::is_sessions) > 1;
}

std::vector<pid_t> TrackedFolder::workers() const {
  std::vector<pid_t> pids;
  for (const ChangeLog* log : logs_) {
    if (log->worker != 0) pids.push_back(log->worker);
  }
  return pids;
}

void TrackedFolder::record(const std::string& path, const Entry* before, FileIndex::Sign sign) {
  const bool one_step_runs = running_steps() == 1;
  const bool exists = index_.find(path) != nullptr;
  for (ChangeLog* log : logs_) {
    if (!log->is_in_step && !log->is_continuous) continue;
    const auto [at, is_new] = log->changes.try_emplace(path);
    Change& change = at->second;
    if (is_new && before != nullptr) change.before = *before;
    // A file that was deleted and made again can have the same inode, size and time.
    change.was_written |= sign == FileIndex::Sign::kWritten || before == nullptr;
    const bool is_own = log->is_in_step && one_step_runs;
    change.was_mapped |= sign == FileIndex::Sign::kMapped;
    if (!is_own && sign >= FileIndex::Sign::kChanged) change.author = Change::Author::kOther;
    if (!change.before && !exists) log->changes.erase(at);
  }
}

void TrackedFolder::credit_host(const std::string& path) {
  if (running_steps() == 0) return;
  index_.refresh(FileIndex::Effort::kQuick);
  const Entry* written = index_.find(path);
  for (ChangeLog* log : logs_) {
    if (log->is_in_step && written != nullptr) {
      log->changes[path] = {.before = *written, .author = Change::Author::kHost};
    }
  }
}

}  // namespace stepbox::host
