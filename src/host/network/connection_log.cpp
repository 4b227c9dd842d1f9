#include "host/network/connection_log.h"

#include <algorithm>
#include <utility>

namespace stepbox::host {
namespace {

constexpr std::size_t kMostRefusalsShown = 5;

}  // namespace

std::string host_and_port(const std::string& host, std::uint16_t port) {
  if (port == 0) return host;
  return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" +
         std::to_string(port);
}

void ConnectionLog::add(ConnectionAttempt attempt) {
  if (entries_.attempts.size() < kMostAttempts) {
    entries_.attempts.push_back(std::move(attempt));
  } else {
    ++entries_.left_out;
  }
}

void ConnectionLog::allow(ConnectionAttempt attempt) {
  const std::lock_guard lock(mutex_);
  attempt.allowed = true;
  add(std::move(attempt));
}

void ConnectionLog::refuse(ConnectionAttempt attempt, const std::string& reason) {
  std::string text = "The sandbox refused a connection to " +
                     host_and_port(attempt.host, attempt.port) + ". " + reason;
  const std::lock_guard lock(mutex_);
  add(std::move(attempt));
  if (std::ranges::find(entries_.refusals, text) != entries_.refusals.end()) return;
  // The latest is the likeliest cause of an error.
  if (entries_.refusals.size() == kMostRefusalsShown) entries_.refusals.pop_back();
  entries_.refusals.push_back(std::move(text));
}

ConnectionLog::Entries ConnectionLog::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(entries_, {});
}

}  // namespace stepbox::host
