#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "confine/gate.h"
#include "host/network/caller_socket.h"
#include "host/network/connection_log.h"
#include "host/network/host_list.h"
#include "host/network/resolved_names.h"
#include "host/network/resolver.h"
#include "wire/lookup.h"

namespace stepbox::host {

// What a pool fixes for the brokers of its sessions.
struct NetworkTerms {
  HostList hosts;
  Resolver resolver;
};

// Looks up names and makes connections for one session and its forks. See docs/guides/network.md.
//
// The code's own connect() never goes on. The host copies the address once, checks the copy, and
// connects a socket of its own to that, so nothing that the code changes meanwhile matters.
class NetworkBroker : public std::enable_shared_from_this<NetworkBroker> {
 public:
  explicit NetworkBroker(std::shared_ptr<const NetworkTerms> terms) : terms_(std::move(terms)) {}

  // `log` takes what `worker` and its children do, and no longer what an earlier worker does.
  void report_to(const std::shared_ptr<ConnectionLog>& log, pid_t worker);
  // Empty for a process that is no session's worker.
  std::shared_ptr<ConnectionLog> log_of(pid_t worker);

  // Answers a connect(), with an errno or 0. It can block.
  int perform(int listener, const confine::GateRequest& request,
              const std::shared_ptr<ConnectionLog>& log);

 private:
  bool admit(const Endpoint& endpoint, ConnectionLog& log);
  int start_lookup(const CallerSocket& caller, std::string_view asked, std::uint16_t port,
                   const std::shared_ptr<ConnectionLog>& log);
  LookupAnswer look_up(const std::string& name, std::uint16_t port, ConnectionLog& log);

  const std::shared_ptr<const NetworkTerms> terms_;
  ResolvedNames resolved_;
  std::atomic<int> lookups_ = 0;
  std::mutex mutex_;
  std::map<pid_t, std::weak_ptr<ConnectionLog>> logs_;
};

}  // namespace stepbox::host
