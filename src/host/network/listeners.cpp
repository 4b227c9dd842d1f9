#include "host/network/listeners.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "sys/file_content.h"
#include "sys/file_status.h"
#include "sys/proc_files.h"
#include "sys/tree.h"

namespace stepbox::host {
namespace {

std::string link_to_socket(std::uint64_t inode) { return "socket:[" + std::to_string(inode) + "]"; }

}  // namespace

void Listeners::forget_closed() {
  constexpr std::size_t kLongestLine = 256;
  constexpr std::string_view kLabel = " data:";
  const std::string path = "/proc/self/fdinfo/" + std::to_string(open_sockets_.get());
  const sys::Fd facts(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text((kMostOpen + 1) * kLongestLine, '\0');
  if (!facts || sys::read_at(facts.get(), text, 0) <= 0) return;
  std::set<std::uint64_t> open;
  for (std::size_t at = 0; (at = text.find(kLabel, at)) != std::string::npos;) {
    at += kLabel.size();
    open.insert(std::strtoull(&text[at], nullptr, 16));
  }
  std::erase_if(rows_, [&](const Row& row) { return !open.contains(row.inode); });
}

bool Listeners::add(const sys::Fd& socket, Entry entry) {
  const std::lock_guard lock(mutex_);
  if (!open_sockets_) open_sockets_ = sys::Fd(::epoll_create1(EPOLL_CLOEXEC));
  const auto status = sys::status_of(socket);
  if (!open_sockets_ || !status) return false;
  forget_closed();
  errno = ENOBUFS;
  epoll_event event{.data = {.u64 = status->id.inode}};
  if (rows_.size() >= kMostOpen ||
      ::epoll_ctl(open_sockets_.get(), EPOLL_CTL_ADD, socket.get(), &event) != 0) {
    return false;
  }
  rows_.push_back({std::make_shared<const Entry>(std::move(entry)), status->id.inode});
  return true;
}

bool Listeners::is_held(Row& row, const CallerTree& tree) {
  const std::string wanted = link_to_socket(row.inode);
  const std::string last = sys::proc_path(row.holder, "fd/" + row.descriptor);
  if (row.holder != 0 && sys::read_link(AT_FDCWD, last.c_str()) == wanted && tree.has(row.holder)) {
    return true;
  }
  row.holder = 0;
  for (const pid_t pid : tree.list()) {
    const sys::Fd folder(
        ::open(sys::proc_path(pid, "fd").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder) continue;
    sys::for_each_name(folder.get(), [&](const char* name) {
      if (row.holder != 0 || sys::read_link(folder.get(), name) != wanted) return;
      row.holder = pid;
      row.descriptor = name;
    });
    if (row.holder != 0) return true;
  }
  return false;
}

Listeners::Row* Listeners::find_started(const std::string& name, const CallerTree& tree) {
  bool has_missed = false;
  for (auto row = rows_.rbegin(); row != rows_.rend(); ++row) {
    if (!row->is_started || std::ranges::count(row->entry->names, name) == 0) continue;
    if (is_held(*row, tree)) return &*row;
    has_missed = true;
  }
  // Or a client that waits for its server would cause a search at each attempt.
  if (has_missed) forget_closed();
  return nullptr;
}

int Listeners::start(std::uint64_t inode, const CallerTree& tree) {
  const std::lock_guard lock(mutex_);
  auto row = std::ranges::find(rows_, inode, &Row::inode);
  if (row == rows_.end()) return EINVAL;
  if (row->is_started) return 0;
  const std::string name = row->entry->names.front();
  if (find_started(name, tree) != nullptr) return EADDRINUSE;
  row = std::ranges::find(rows_, inode, &Row::inode);
  if (row == rows_.end()) return EINVAL;
  row->is_started = true;
  return 0;
}

std::shared_ptr<const Listeners::Entry> Listeners::find(const std::string& name,
                                                        const CallerTree& tree) {
  const std::lock_guard lock(mutex_);
  const Row* const row = find_started(name, tree);
  return row == nullptr ? nullptr : row->entry;
}

bool Listeners::has_name(const std::string& name) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      rows_, [&](const Row& row) { return std::ranges::count(row.entry->names, name) > 0; });
}

}  // namespace stepbox::host
