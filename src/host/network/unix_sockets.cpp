#include "host/network/unix_sockets.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "sys/beneath.h"
#include "sys/file_status.h"

namespace stepbox::host {
namespace {

// What waits in it is counted against no limit.
constexpr int kUnixBacklog = 128;

std::string name_of_marker(const sys::FileStatus& status) {
  return "file " + std::to_string(status.id.device) + " " + std::to_string(status.id.inode);
}

// Makes `call`, which is bind or connect, with a path that is known to fit.
template <class Call>
bool call_with_path(Call call, const sys::Fd& socket, const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

UnixSockets::Name UnixSockets::name_in(const sockaddr_un& address, std::size_t size) {
  const std::string_view bytes(address.sun_path, size - offsetof(sockaddr_un, sun_path));
  if (bytes.starts_with('\0')) return {std::string(bytes.substr(1)), true};
  return {std::string(bytes.substr(0, bytes.find('\0')))};
}

sys::Fd UnixSockets::make_listener(Listeners::Entry& entry) const {
  const sys::Fd folder(::open(private_folder_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  sys::Fd socket = CallerSocket::make(AF_UNIX, SOCK_STREAM);
  const std::string name = sys::scratch_name();
  const std::string path = sys::path_of_descriptor(folder.get()) + "/" + name;
  if (!folder || !socket || !call_with_path(::bind, socket, path)) return {};
  entry.anchor = sys::Fd(::openat(folder.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  ::unlinkat(folder.get(), name.c_str(), 0);
  // For a client that has no shim, and so has learnt the real name.
  entry.names.push_back("real " + path);
  return entry.anchor && ::listen(socket.get(), kUnixBacklog) == 0 ? std::move(socket) : sys::Fd();
}

sys::Fd UnixSockets::make_marker(const CallerSocket& caller, const std::string& path) const {
  const std::size_t start = path.rfind('/') + 1;
  const std::string name = path.substr(start);
  const sys::Fd folder = view_->open(caller.thread(), AT_FDCWD, path.substr(0, start) + ".");
  const auto status = sys::status_of(folder);
  if (!status) return {};
  // The host may be able to override a folder's owner, which the code must not.
  if (view_->place_of(folder) != confine::CallerView::Place::kOwn || status->owner != ::geteuid() ||
      !caller.is_still_waiting()) {
    errno = EACCES;
    return {};
  }
  if (::mknodat(folder.get(), name.c_str(), S_IFSOCK | S_IRWXU, 0) != 0) {
    if (errno == EEXIST) errno = EADDRINUSE;
    return {};
  }
  return sys::Fd(::openat(folder.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

int UnixSockets::bind(const CallerSocket& caller, const Name& name, Listeners& listeners,
                      const CallerTree& tree) const {
  if (name.is_abstract && listeners.find("@" + name.text, tree)) return EADDRINUSE;
  Listeners::Entry entry;
  const sys::Fd socket = make_listener(entry);
  if (!socket) return errno;
  if (name.is_abstract) {
    entry.names.insert(entry.names.begin(), "@" + name.text);
  } else if (!name.text.empty()) {
    entry.marker = make_marker(caller, name.text);
    const auto status = sys::status_of(entry.marker);
    if (!status) return errno;
    entry.names.insert(entry.names.begin(), name_of_marker(*status));
  }
  return listeners.add(socket, std::move(entry)) ? caller.replace_with(socket) : errno;
}

int UnixSockets::connect(const CallerSocket& caller, const Name& name, Listeners& listeners,
                         const CallerTree& tree) const {
  auto entry = listeners.find((name.is_abstract ? "@" : "real ") + name.text, tree);
  if (!entry && !name.is_abstract) {
    const sys::Fd file = view_->open(caller.thread(), AT_FDCWD, name.text);
    const auto status = sys::status_of(file);
    if (!status) return errno;
    entry = listeners.find(name_of_marker(*status), tree);
    if (!entry && S_ISSOCK(status->mode) &&
        view_->place_of(file) != confine::CallerView::Place::kOwn)
      return EPERM;
  }
  if (!entry) return ECONNREFUSED;
  // With a full backlog this is EAGAIN, and the shim does the waiting.
  const sys::Fd socket = CallerSocket::make(AF_UNIX, SOCK_STREAM);
  return socket && call_with_path(::connect, socket, sys::path_of_descriptor(entry->anchor.get()))
             ? caller.replace_with(socket)
             : errno;
}

}  // namespace stepbox::host
