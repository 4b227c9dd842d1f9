#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "host/session/history.h"
#include "host/session/request.h"

namespace stepbox::host {

// The tools, variables and calls with which the host has set a session up.
class SetupLog {
 public:
  // `request` has Effect::kSetup, and has succeeded.
  void record(Request request);

  // What makes a new worker the same: the tools, then the rest in the order that it was last given.
  std::vector<Request> replay() const;

  const std::set<std::string>& tool_names() const { return tool_names_; }

 private:
  template <class Item>
  struct Entry {
    std::uint64_t position = 0;
    Item item;
  };

  NamedValues tools_;
  std::set<std::string> tool_names_;
  std::uint64_t last_position_ = 0;
  std::map<std::string, Entry<wire::SharedBuffer>> variables_;
  std::map<std::string, Entry<CallRequest>> calls_;
};

// All that the host knows of a session's contents. It is a value: a fork starts with a copy.
struct SessionState {
  SetupLog setup;
  History history;
  // The worker holds more than `setup` would give a new one.
  bool has_run_code = false;
  // Of the last request after which the standby was renewed. The one from before a kSetup would
  // lack something that the host takes for sent.
  Effect last_effect = Effect::kSetup;

  // The worker and its standby have gone.
  void keep_only_setup();
};

}  // namespace stepbox::host
