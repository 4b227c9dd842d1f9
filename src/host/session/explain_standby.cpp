#include "host/session/explain_standby.h"

namespace stepbox::host {
namespace {

std::string list_streams(const StandbyContents& contents) {
  std::string list;
  for (const std::string& name : contents.streams) list += (list.empty() ? "" : ", ") + name;
  if (contents.stream_count > contents.streams.size()) {
    list += " and " + std::to_string(contents.stream_count - contents.streams.size()) + " more";
  }
  return list;
}

}  // namespace

std::vector<std::string> promotion_warnings(const StandbyContents& contents,
                                            wire::Promotion reason) {
  const bool is_rollback = reason == wire::Promotion::kRollback;
  std::vector<std::string> warnings;
  if (contents.lacks_threads) {
    warnings.emplace_back(
        "The code's background threads did not survive, since they could not be saved. Start them "
        "again, and submit again any work that they had not finished.");
  }
  if (!contents.streams.empty()) {
    warnings.push_back(
        is_rollback ? "The rollback could not undo what the step sent or received through " +
                          list_streams(contents) +
                          ". A TCP connection that the step used has been shut: open it again."
                    : "This session is a fork, and shares with its parent " +
                          list_streams(contents) + ". Open a new one before using it.");
  }
  if ((contents.traits & wire::kSharesMemory) != 0) {
    warnings.push_back(
        std::string("Shared memory, such as mmap.mmap(-1, n), could not be saved: a checkpoint "
                    "copies at most 256 MiB of it. ") +
        (is_rollback ? "It keeps what the stopped step wrote."
                     : "This fork and its parent see each other's writes to it."));
  }
  return warnings;
}

bool restores_python_threads(const StandbyContents& contents) {
  return !contents.lacks_threads && (contents.traits & wire::kHasPythonThreads) != 0;
}

std::optional<std::string> obstacle_to_fork(const StandbyContents& contents) {
  if (contents.lacks_threads) return "its threads could not be saved";
  if ((contents.traits & wire::kSharesWakeUps) == 0) return std::nullopt;
  return "its threads may be waiting on an event loop, a pipe or a socket, and two copies would "
         "take each other's wake-ups. Stop those threads or close those descriptors first";
}

}  // namespace stepbox::host
