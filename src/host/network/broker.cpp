#include "host/network/broker.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "host/loop/background.h"
#include "host/network/loopback.h"
#include "sys/process.h"

namespace stepbox::host {
namespace {

// Each takes one of the host's threads, and one of its descriptors.
constexpr int kMostLookups = 8;

std::string how_to_allow(const std::string& host, std::uint16_t port) {
  const bool is_default = port == 80 || port == 443;
  return "The operator can add \"" + host_and_port(host, is_default ? 0 : port) +
         "\" to Policy(network=[...]), or pass it to --allow-host.";
}

std::string not_listed(const std::string& host, std::uint16_t port) {
  return "It is not among the allowed hosts. " + how_to_allow(host, port);
}

std::string not_public(const Address& address, std::uint16_t port) {
  return "The name resolves to " + address.text() +
         ", which is not a public address and so must be listed too. " +
         how_to_allow(address.text(), port);
}

// Programs look it up only to learn its full form, as git does for each commit's default author.
bool is_machines_name(const std::string& name) {
  utsname machine{};
  return ::uname(&machine) == 0 && plain_host_name(machine.nodename) == name;
}

std::string printable(std::string_view name) {
  std::string text(name);
  std::ranges::replace_if(text, [](char byte) { return byte <= ' ' || byte > '~'; }, '?');
  return text;
}

}  // namespace

void NetworkBroker::report_to(const std::shared_ptr<ConnectionLog>& log, pid_t worker) {
  const std::lock_guard lock(mutex_);
  std::erase_if(logs_, [&](const auto& old) {
    const auto held = old.second.lock();
    return !held || held == log;
  });
  logs_[worker] = log;
}

std::shared_ptr<ConnectionLog> NetworkBroker::log_of(pid_t worker) {
  const std::lock_guard lock(mutex_);
  const auto found = logs_.find(worker);
  return found == logs_.end() ? nullptr : found->second.lock();
}

void NetworkBroker::give_unix_socket(int listener, const confine::GateRequest& request) {
  const auto flags = static_cast<int>(request.arguments[1]);
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (flags & SOCK_NONBLOCK), 0, ends.data()) !=
      0) {
    confine::answer_request(listener, request, errno);
    return;
  }
  const sys::Fd theirs(ends[0]);
  ::close(ends[1]);
  confine::answer_with_descriptor(listener, request, theirs.get(), (flags & SOCK_CLOEXEC) != 0);
}

std::optional<int> NetworkBroker::perform(int listener, const confine::GateRequest& request,
                                          const std::shared_ptr<ConnectionLog>& log,
                                          const CallerTree& tree) {
  if (request.is(confine::nr::kListen)) {
    const auto caller = CallerSocket::find(listener, request);
    if (!caller) return errno;
    const int error = listeners_.start(caller->inode(), tree);
    return error == EINVAL && !terms_->shell ? EPERM : error;
  }
  const bool is_bind = request.is(confine::nr::kBind);
  std::array<std::byte, sizeof(LookupRequest)> copy{};
  sockaddr_storage address{};
  const std::size_t size = static_cast<socklen_t>(request.arguments[2]);
  errno = EINVAL;
  const bool is_read =
      size >= sizeof address.ss_family && size <= copy.size() &&
      sys::read_memory_of(request.caller, request.arguments[1], std::span(copy).first(size));
  std::memcpy(&address, copy.data(), sizeof address);
  if (!is_bind && terms_->network && !terms_->shell && address.ss_family != AF_UNIX) {
    confine::allow_request(listener, request);
    return std::nullopt;
  }
  if (!is_read) {
    if (errno != EPERM && errno != ENOSYS) return errno;
    log->refuse({.host = "an unknown host"},
                "A list of hosts, a shell and Unix sockets need the host to read the worker's "
                "memory, which this machine forbids (see kernel.yama.ptrace_scope).");
    return EPERM;
  }
  const auto caller = CallerSocket::find(listener, request);
  if (!caller) return errno;
  if (!caller->is_still_waiting()) return ESRCH;

  if (address.ss_family == AF_UNIX) {
    sockaddr_un path{};
    if (!unix_sockets_) return EPERM;
    if (size > sizeof path) return EINVAL;
    std::memcpy(&path, copy.data(), sizeof path);
    const UnixSockets::Name name = UnixSockets::name_in(path, size);
    return is_bind ? unix_sockets_->bind(*caller, name, listeners_, tree)
                   : unix_sockets_->connect(*caller, name, listeners_, tree);
  }
  if (is_bind) return bind(*caller, address, size, tree);
  if (!terms_->has_host_list && !terms_->shell) return EPERM;
  if (address.ss_family != kLookupFamily) return connect(*caller, address, size, *log, tree);
  if (size < offsetof(LookupRequest, name)) return EINVAL;
  LookupRequest lookup{};
  std::memcpy(&lookup, copy.data(), sizeof lookup);
  const std::string_view name(lookup.name, size - offsetof(LookupRequest, name));
  return start_lookup(*caller, name, lookup.port, log);
}

int NetworkBroker::bind(const CallerSocket& caller, const sockaddr_storage& address,
                        std::size_t size, const CallerTree& tree) {
  const auto endpoint = Endpoint::from(address, size);
  if (!terms_->shell || !endpoint || !caller.protocol().starts_with("TCP")) return EPERM;
  return loopback::bind(caller, *endpoint, address.ss_family, listeners_, tree);
}

int NetworkBroker::connect(const CallerSocket& caller, const sockaddr_storage& address,
                           std::size_t size, ConnectionLog& log, const CallerTree& tree) {
  const auto endpoint = Endpoint::from(address, size);
  const int family = address.ss_family;
  if (const std::string protocol = terms_->network ? caller.protocol() : "";
      protocol.starts_with("UDP")) {
    if (endpoint) return caller.connect(*endpoint, family, SOCK_DGRAM);
    if (family != AF_UNSPEC) return EAFNOSUPPORT;
    const sys::Fd fresh = CallerSocket::make(protocol == "UDP" ? AF_INET : AF_INET6, SOCK_DGRAM);
    return fresh ? caller.replace_with(fresh) : errno;
  }
  if (!endpoint) return EPERM;
  const bool is_own_loopback = terms_->shell && loopback::is_this_machine(endpoint->address);
  if (is_own_loopback) {
    if (const auto error = loopback::connect(caller, *endpoint, family, listeners_, tree)) {
      return *error;
    }
  }
  if (loopback::is_reserved(endpoint->address)) return ECONNREFUSED;
  if (terms_->network) return caller.connect(*endpoint, family);
  // As on a machine of its own. A client may be waiting for its server to start.
  if (is_own_loopback && !terms_->hosts.allows(*endpoint, "")) return ECONNREFUSED;
  return admit(*endpoint, log) ? caller.connect(*endpoint, family) : EPERM;
}

bool NetworkBroker::admit(const Endpoint& endpoint, ConnectionLog& log) {
  const auto& [address, port] = endpoint;
  const HostList& hosts = terms_->hosts;
  const std::vector<std::string> names = resolved_.names_of(address, sys::Clock::now());
  const auto listed =
      std::ranges::find_if(names, [&](const auto& name) { return hosts.has_name(name, port); });
  const bool has_listed_name = listed != names.end();
  ConnectionAttempt attempt{.host = address.text(), .address = address.text(), .port = port};
  if (!names.empty()) attempt.host = has_listed_name ? *listed : names.front();
  if (hosts.allows(endpoint, has_listed_name ? *listed : "")) {
    log.allow(std::move(attempt));
    return true;
  }
  log.refuse(attempt, has_listed_name ? not_public(address, port) : not_listed(attempt.host, port));
  return false;
}

int NetworkBroker::start_lookup(const CallerSocket& caller, std::string_view asked,
                                std::uint16_t port, const std::shared_ptr<ConnectionLog>& log) {
  const auto name = plain_host_name(asked);
  if (!name) {
    log->refuse({.host = printable(asked), .port = port},
                "That is no host name, and so is not in Policy(network=[...]).");
    return EPERM;
  }
  // No other name reaches the resolver, or lookups would carry data out.
  if (name != kLocalhost && !terms_->hosts.has_name(*name) && !is_machines_name(*name)) {
    log->refuse({.host = *name, .port = port}, not_listed(*name, port));
    return EPERM;
  }
  const bool has_room = ++lookups_ <= kMostLookups;
  // Keeps the broker alive, and gives the place back however the lookup ends.
  const std::shared_ptr<NetworkBroker> self(
      this, [owner = shared_from_this()](NetworkBroker* broker) { --broker->lookups_; });
  if (!has_room) return EBUSY;

  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return errno;
  const sys::Fd theirs(ends[0]);
  sys::Fd own_end(ends[1]);
  const auto ours = std::make_shared<sys::Fd>(std::move(own_end));
  // The code can then queue nothing, a descriptor least of all, for the host to dispose of.
  if (::shutdown(ours->get(), SHUT_RD) != 0) return errno;
  if (const int error = caller.replace_with(theirs); error != 0) return error;
  // Detached, since a resolver cannot be interrupted and closing a pool must not wait for one.
  start_thread("stepbox-lookup", [self, ours, log, name = *name, port] {
    LookupAnswer answer{};
    try {
      answer = self->look_up(name, port, *log);
    } catch (const std::exception&) {
      answer.status = kLookupFailed;
    }
    ::send(ours->get(), &answer, sizeof answer, MSG_NOSIGNAL | MSG_DONTWAIT);
  }).detach();
  return 0;
}

LookupAnswer NetworkBroker::look_up(const std::string& name, std::uint16_t port,
                                    ConnectionLog& log) {
  LookupAnswer answer{.status = kLookupFound};
  const bool is_listed = terms_->hosts.has_name(name);
  if (terms_->shell && !is_listed) {
    for (const Address& address : loopback_addresses()) {
      std::ranges::copy(address.bytes, answer.addresses[answer.count++]);
    }
    return answer;
  }
  if (!is_listed && name != kLocalhost) return {.status = kLookupNoSuchName};
  const Resolver::Answer found = terms_->resolver.resolve(name);
  for (const Address& address : found.addresses) {
    if (answer.count == kMostLookupAddresses) break;
    if (!address.is_public() && !terms_->hosts.has_address(address)) continue;
    resolved_.note(name, address, sys::Clock::now());
    std::ranges::copy(address.bytes, answer.addresses[answer.count++]);
  }
  if (found.addresses.empty()) {
    answer.status = found.has_failed ? kLookupFailed : kLookupNoSuchName;
  } else if (answer.count == 0) {
    const Address& address = found.addresses.front();
    log.refuse({.host = name, .address = address.text(), .port = port},
               name == kLocalhost ? not_listed(name, port) : not_public(address, port));
    answer.status = kLookupRefused;
  }
  return answer;
}

}  // namespace stepbox::host
