#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "host/process/warning.h"
#include "host/session/capture.h"
#include "stepbox/report.h"
#include "wire/messages.h"

namespace stepbox::host {

// Checks and keeps what one step displays, within bounds. It parses no content.
class Displays {
 public:
  // `room` is in bytes, for all outputs. `text_limit` is in characters, for their texts.
  Displays(std::uint64_t room, std::optional<std::uint64_t> text_limit)
      : room_(room), text_limit_(text_limit) {}

  // `printed` counts the characters of stdout so far. Throws wire::Malformed. Gives the output
  // until the next call, or null if it was not kept.
  const Display* take(const wire::Display& message, std::string_view body, std::uint64_t printed);

  // Once `standard_output` has all its text. Adds warnings about what was left out.
  void fill(Report& report, const Capture& standard_output, std::vector<Warning>& warnings);

 private:
  struct Entry {
    std::string id;
    Display display;
    std::uint64_t weight = 0;
    bool is_picture = false;
  };

  const Display* keep(Entry entry, bool is_update);
  // Whether any was cut.
  bool bound_texts(Report& report) const;

  const std::uint64_t room_;
  const std::optional<std::uint64_t> text_limit_;
  std::vector<Entry> entries_;
  std::uint64_t weight_ = 0;
  std::size_t pictures_ = 0;
  std::uint64_t dropped_pictures_ = 0;
  std::uint64_t dropped_others_ = 0;
};

}  // namespace stepbox::host
