#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "stepbox/report.h"

namespace stepbox::host {

// "example.com:443", "[::1]:80", or the host alone if the port is 0.
std::string host_and_port(const std::string& host, std::uint16_t port);

// What one session's code has asked to connect to since its last step ended. Any thread may use it.
class ConnectionLog {
 public:
  // Beyond these, attempts are only counted.
  static constexpr std::size_t kMostAttempts = 10'000;

  void allow(ConnectionAttempt attempt);
  // `reason` is a sentence that names the setting.
  void refuse(ConnectionAttempt attempt, const std::string& reason);

  struct Entries {
    std::vector<ConnectionAttempt> attempts;
    std::uint64_t left_out = 0;
    // A few, as sentences.
    std::vector<std::string> refusals;
  };
  Entries take();

 private:
  void add(ConnectionAttempt attempt);

  std::mutex mutex_;
  Entries entries_;
};

}  // namespace stepbox::host
