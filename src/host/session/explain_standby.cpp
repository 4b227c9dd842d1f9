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

std::string warn_of_streams(const StandbyContents& contents, wire::Promotion reason) {
  const std::string list = list_streams(contents);
  if (reason == wire::Promotion::kFork) {
    return "This session is a fork, and shares with its parent " + list +
           ". Open a new one before using it.";
  }
  if (reason == wire::Promotion::kRestore) {
    return "A checkpoint keeps no connection, so the other end of " + list +
           " is closed. Open a new one.";
  }
  return "The rollback could not undo what the step sent or received through " + list +
         ". A TCP connection that the step used has been shut: open it again.";
}

}  // namespace

std::vector<std::string> promotion_warnings(const StandbyContents& contents,
                                            wire::Promotion reason) {
  using enum wire::Promotion;
  std::vector<std::string> warnings;
  if (contents.lacks_threads) {
    warnings.emplace_back(
        "The code's background threads did not survive, since they could not be saved. Start them "
        "again, and submit again any work that they had not finished.");
  }
  if (!contents.streams.empty()) warnings.push_back(warn_of_streams(contents, reason));
  if ((contents.traits & wire::kLacksEventSources) != 0) {
    warnings.emplace_back(
        "Part of an event loop's state in the kernel (an epoll, an inotify or the like) could not "
        "be saved, and may have missed events. Close the loop and make a new one.");
  }
  if ((contents.traits & wire::kSharesMemory) != 0) {
    warnings.push_back(
        std::string("Shared memory, such as mmap.mmap(-1, n), could not be saved: a checkpoint "
                    "copies at most 256 MiB of it. ") +
        (reason == kRollback  ? "It keeps what the stopped step wrote."
         : reason == kRestore ? "It keeps what was written since."
                              : "This fork and its parent see each other's writes to it."));
  }
  return warnings;
}

bool restores_python_threads(const StandbyContents& contents) {
  return !contents.lacks_threads && (contents.traits & wire::kHasPythonThreads) != 0;
}

std::optional<std::string> obstacle_to_fork(const StandbyContents& contents) {
  if (contents.lacks_threads) return "its threads could not be saved";
  const bool shares_events =
      contents.threads > 0 && (contents.traits & wire::kLacksEventSources) != 0;
  if (!shares_events && (contents.traits & wire::kSharesWakeUps) == 0) return std::nullopt;
  return "its threads may be waiting on a connection or a named pipe, and two copies would "
         "take each other's wake-ups. Stop those threads or close those descriptors first";
}

}  // namespace stepbox::host
