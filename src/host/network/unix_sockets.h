#pragma once

#include <sys/un.h>

#include <string>

#include "confine/caller_view.h"
#include "host/network/caller_socket.h"
#include "host/network/listeners.h"

namespace stepbox::host {

// Unix sockets among a session's own processes.
//
// The host never binds or connects to a name that the code chose. A listener's real file is made in
// the private folder and unlinked at once, so only the host's descriptor leads to it. The file at
// the code's path is a marker with no socket behind it, and an abstract name is only a table's.
class UnixSockets {
 public:
  struct Name {
    // Without the null that starts an abstract one.
    std::string text;
    bool is_abstract = false;
  };
  // `size` is at most that of the address.
  static Name name_in(const sockaddr_un& address, std::size_t size);

  UnixSockets(std::shared_ptr<const confine::CallerView> view, std::string private_folder)
      : view_(std::move(view)), private_folder_(std::move(private_folder)) {}

  // These return an errno, or 0.
  int bind(const CallerSocket& caller, const Name& name, Listeners& listeners,
           const CallerTree& tree) const;
  int connect(const CallerSocket& caller, const Name& name, Listeners& listeners,
              const CallerTree& tree) const;

 private:
  // These two return an empty descriptor, with errno set, on failure.
  sys::Fd make_listener(Listeners::Entry& entry) const;
  sys::Fd make_marker(const CallerSocket& caller, const std::string& path) const;

  const std::shared_ptr<const confine::CallerView> view_;
  const std::string private_folder_;
};

}  // namespace stepbox::host
