#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "host/network/address.h"
#include "sys/fd.h"

namespace stepbox::host {

// A worker and its children.
struct CallerTree {
  std::function<bool(pid_t)> has;
  // A live thread of each. It may scan for them.
  std::function<std::vector<pid_t>()> list;
};

// The listening sockets that the host has made for one session and its forks. Any thread may use
// it.
//
// The host keeps no copy of them, so each closes when the code closes it. A standby keeps one open
// after its worker has closed it, so a listener counts only for a tree that holds it.
class Listeners {
 public:
  static constexpr std::size_t kMostOpen = 64;

  struct Entry {
    // What the code connects to. Several entries may have the same.
    std::vector<std::string> names;
    // Keeps the real address from passing to a stranger, even once the socket has closed.
    sys::Fd anchor;
    // Of a Unix socket with a path: keeps the number of that file's inode from being reused.
    sys::Fd marker;
    // Of a TCP socket.
    Endpoint real;
  };

  // False, with errno set, if there is no room.
  bool add(const sys::Fd& socket, Entry entry);
  // A socket listens from the start, but takes no connection until the code has called listen().
  // Returns an errno, or 0.
  int start(std::uint64_t inode, const CallerTree& tree);
  // Empty unless the tree holds a started one of that name.
  std::shared_ptr<const Entry> find(const std::string& name, const CallerTree& tree);
  bool has_name(const std::string& name);

 private:
  struct Row {
    std::shared_ptr<const Entry> entry;
    std::uint64_t inode = 0;
    bool is_started = false;
    // Where it was last seen.
    pid_t holder = 0;
    std::string descriptor{};
  };

  void forget_closed();
  static bool is_held(Row& row, const CallerTree& tree);
  Row* find_started(const std::string& name, const CallerTree& tree);

  std::mutex mutex_;
  // An epoll entry holds no reference to its socket, and goes when that closes.
  sys::Fd open_sockets_;
  std::vector<Row> rows_;
};

}  // namespace stepbox::host
