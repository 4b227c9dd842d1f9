#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "host/process/warning.h"

namespace stepbox::host {

// Tool calls that the code has stopped waiting for. They act all the same, and a model that does
// not know will make them again.
class LateCalls {
 public:
  void give_up(std::uint64_t ticket, const std::string& name);
  // For any call: only one that was given up matters.
  void ended(std::uint64_t ticket, bool has_returned);
  // A call has returned a value that the code will never see.
  void returned(const std::string& name);

  // Each call is told of once while it runs, and once when it has returned.
  std::vector<Warning> take_warnings();

 private:
  struct Running {
    std::string name;
    bool is_told = false;
  };

  std::map<std::uint64_t, Running> running_;
  std::map<std::string, std::uint64_t> returned_;
};

}  // namespace stepbox::host
