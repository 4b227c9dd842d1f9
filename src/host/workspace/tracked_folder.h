#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "host/workspace/file_index.h"
#include "host/workspace/root_folder.h"

namespace stepbox::host {

// What has become of one path.
struct Change {
  enum class Author {
    kStep,   // The step of the log's owner, which ran alone.
    kHost,   // write_file, during that step. `before` is what it wrote.
    kOther,  // Perhaps somebody else: it changed between steps, or during another session's.
  };

  // Empty if there was nothing.
  std::optional<Entry> before;
  bool was_written = false;
  Author author = Author::kStep;
  // Only its content can show whether it was written.
  bool was_mapped = false;

  // False if the path was only touched, or is a folder that still is one.
  bool is_real(const Entry* now) const;
};

using Changes = std::map<std::string, Change>;

// Adds what has happened since to `earlier`.
void extend(Changes& earlier, const Changes& later);

// The changes that concern one user of a folder.
struct ChangeLog {
  Changes changes;
  bool is_in_step = false;
  // Changes between steps are logged too, for an owner who keeps copies.
  bool is_continuous = false;
  // Its owner runs steps.
  bool is_sessions = true;
  // That session's, once it has one.
  pid_t worker = 0;
};

// A workspace's index, and the logs of all who use it. Sessions of one process that work in the
// same folder get the same object, which is how one's rollback spares the other's work.
class TrackedFolder {
 public:
  static std::shared_ptr<TrackedFolder> at(const std::string& path);
  explicit TrackedFolder(RootFolder root, FileIndex::Capacity capacity = {});

  const RootFolder& root() const { return root_; }

  // To be held for all that follows, and for any use of a log.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  FileIndex& index() { return index_; }
  void add(ChangeLog& log) { logs_.push_back(&log); }
  void remove(ChangeLog& log) { std::erase(logs_, &log); }
  bool has_several_sessions() const;
  std::vector<pid_t> workers() const;

  // The host has just written `path`, which is therefore no running step's doing.
  void credit_host(const std::string& path);

 private:
  void record(const std::string& path, const Entry* before, FileIndex::Sign sign);
  std::ptrdiff_t running_steps() const;

  const RootFolder root_;
  std::mutex mutex_;
  FileIndex index_;
  std::vector<ChangeLog*> logs_;
};

}  // namespace stepbox::host
