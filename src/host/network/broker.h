#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "confine/gate.h"
#include "host/network/caller_socket.h"
#include "host/network/connection_log.h"
#include "host/network/host_list.h"
#include "host/network/listeners.h"
#include "host/network/resolved_names.h"
#include "host/network/resolver.h"
#include "host/network/unix_sockets.h"
#include "wire/lookup.h"

namespace stepbox::host {

// What a pool fixes for the brokers of its sessions.
struct NetworkTerms {
  HostList hosts;
  Resolver resolver;
  bool has_host_list = false;
  // Every host is allowed.
  bool network = false;
  bool shell = false;
};

// Looks up names, and makes connections and listeners, for one session and its forks. See
// docs/guides/network.md.
//
// The host copies the address once, checks the copy, and uses a socket of its own, so nothing that
// the code changes meanwhile matters. The code's own call goes on only where no address could do
// harm: a connect() with the whole network granted and no shell.
class NetworkBroker : public std::enable_shared_from_this<NetworkBroker> {
 public:
  // Without `unix_sockets`, the code has no processes, and so no listeners.
  NetworkBroker(std::shared_ptr<const NetworkTerms> terms, std::optional<UnixSockets> unix_sockets)
      : terms_(std::move(terms)), unix_sockets_(std::move(unix_sockets)) {}

  // `log` takes what `worker` and its children do, and no longer what an earlier worker does.
  void report_to(const std::shared_ptr<ConnectionLog>& log, pid_t worker);
  // Empty for a process that is no session's worker.
  std::shared_ptr<ConnectionLog> log_of(pid_t worker);

  // For connect(), bind() and listen(): an errno or 0, or nothing if it has let the call go on. It
  // can block.
  std::optional<int> perform(int listener, const confine::GateRequest& request,
                             const std::shared_ptr<ConnectionLog>& log, const CallerTree& tree);
  // Answers a socket() with one of a pair. Being connected, it can only be replaced.
  static void give_unix_socket(int listener, const confine::GateRequest& request);

 private:
  int bind(const CallerSocket& caller, const sockaddr_storage& address, std::size_t size,
           const CallerTree& tree);
  int connect(const CallerSocket& caller, const sockaddr_storage& address, std::size_t size,
              ConnectionLog& log, const CallerTree& tree);
  bool admit(const Endpoint& endpoint, ConnectionLog& log);
  int start_lookup(const CallerSocket& caller, std::string_view asked, std::uint16_t port,
                   const std::shared_ptr<ConnectionLog>& log);
  LookupAnswer look_up(const std::string& name, std::uint16_t port, ConnectionLog& log);

  const std::shared_ptr<const NetworkTerms> terms_;
  const std::optional<UnixSockets> unix_sockets_;
  Listeners listeners_;
  ResolvedNames resolved_;
  std::atomic<int> lookups_ = 0;
  std::mutex mutex_;
  std::map<pid_t, std::weak_ptr<ConnectionLog>> logs_;
};

}  // namespace stepbox::host
