#include "host/process/proc_entries.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "sys/file_status.h"
#include "sys/process.h"

namespace stepbox::host {
namespace {

constexpr std::size_t kLongestProcPath = 64;

// Each tells of the process alone, and gives no more for having been opened by the host. None is a
// link.
constexpr auto kServedEntries = std::to_array<std::string_view>(
    {"", "auxv", "cgroup", "children", "cmdline", "comm", "environ", "fd", "io", "limits", "maps",
     "smaps", "smaps_rollup", "stat", "statm", "status", "task"});

std::string_view take_component(std::string_view& path) {
  const std::string_view name = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(path.size(), name.size() + 1));
  return name;
}

// Zero if it is none.
pid_t id_named(std::string_view name) {
  pid_t id = 0;
  const char* const end = std::to_address(name.end());
  return std::from_chars(std::to_address(name.begin()), end, id).ptr == end && id > 0 ? id : 0;
}

struct ProcEntry {
  // Zero for /proc itself.
  pid_t process = 0;
  std::string leaf = ".";
};

std::optional<ProcEntry> served_entry(std::string_view path, pid_t process, pid_t thread) {
  if (!take_component(path).empty() || take_component(path) != "proc") return std::nullopt;
  if (path.empty()) return ProcEntry{};
  const std::string_view name = take_component(path);
  const bool is_thread = name == "thread-self";
  ProcEntry entry{name == "self" || is_thread ? process : id_named(name)};
  if (is_thread) entry.leaf += "/task/" + std::to_string(thread);
  std::string_view leaf = take_component(path);
  if (leaf == "task" && !path.empty()) {
    entry.leaf += "/task/" + std::to_string(id_named(take_component(path)));
    leaf = take_component(path);
  }
  if (entry.process == 0 || !path.empty() || std::ranges::count(kServedEntries, leaf) == 0) {
    return std::nullopt;
  }
  entry.leaf.append("/").append(leaf);
  return entry;
}

}  // namespace

void open_proc_entry(int listener, const confine::GateRequest& request, pid_t process,
                     Children& tree, bool gives_folders) {
  const std::size_t first = request.is(confine::nr::kOpenat) ? 1 : 0;
  const auto path = sys::read_text_of(request.caller, request.arguments[first], kLongestProcPath);
  const auto entry = path ? served_entry(*path, process, request.caller) : std::nullopt;
  if (!entry) {
    confine::allow_request(listener, request);
    return;
  }
  // Opened before the check. If the id passes to another process, this folder becomes empty.
  const std::string top = entry->process == 0 ? "/proc" : sys::proc_path(entry->process, "");
  const sys::Fd folder(::open(top.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  // Its children do not see the worker, which `pkill python` would otherwise end.
  const bool is_shown =
      entry->process == 0 ||
      (tree.owns(entry->process) &&
       (process == tree.worker() || !sys::has_thread(tree.worker(), entry->process)));
  const auto flags = static_cast<int>(request.arguments[first + 1]);
  // As for a process that has just ended. psutil raises at ENOENT, if the file is still there.
  errno = is_shown ? ENOENT : ESRCH;
  const sys::Fd file(folder && is_shown ? ::openat(folder.get(), entry->leaf.c_str(),
                                                   O_RDONLY | O_CLOEXEC | (flags & O_DIRECTORY))
                                        : -1);
  if (!file) {
    confine::answer_request(listener, request, errno);
    return;
  }
  if (const auto status = sys::status_of(file); !gives_folders && (!status || !status->is_file())) {
    confine::answer_request(listener, request, EACCES);
    return;
  }
  confine::answer_with_descriptor(listener, request, file.get(), (flags & O_CLOEXEC) != 0);
}

}  // namespace stepbox::host
