#pragma once

#include <string>

namespace stepbox::host {

// Something that a step's result has to say. Programs go by `code`, and only people read `text`.
struct Warning {
  std::string code;
  std::string text;
  // The field of Limits that was reached. Empty if none.
  std::string limit{};

  bool operator==(const Warning&) const = default;
};

}  // namespace stepbox::host
