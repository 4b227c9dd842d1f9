#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "stepbox/report.h"
#include "wire/frame.h"

namespace stepbox::host {

// What a session remembers of its steps: the sources that a traceback may need, and recent
// failures.
class History {
 public:
  void begin_step(wire::SharedBuffer source, std::string script_path = {});
  void keep_source();
  void release_sources(const std::vector<std::uint32_t>& steps);
  // Takes the place of a saved session's, whose last step was `step`.
  void continue_from(std::uint32_t step,
                     const std::map<std::uint32_t, wire::SharedBuffer>& sources);
  void forget_sources() {
    sources_.clear();
    source_bytes_ = 0;
  }

  std::uint32_t step() const { return step_; }
  std::string_view source(std::uint32_t step) const;
  // As a traceback names it.
  std::string filename(std::uint32_t step) const;
  bool is_script() const { return !script_path_.empty(); }

  struct Repetition {
    std::uint32_t count = 1;
    bool same_code = true;
  };
  // Records the current step's failure, and counts the recent ones like it.
  Repetition record_failure(const Error& error);

 private:
  struct Failure {
    std::uint32_t step = 0;
    std::size_t kind = 0;
    std::size_t code = 0;
    std::size_t line = 0;
    std::size_t message = 0;
    Repetition repetition;
  };

  void keep(std::uint32_t step, const wire::SharedBuffer& source);
  void release(std::uint32_t step);

  std::uint32_t step_ = 0;
  wire::SharedBuffer current_;
  std::string script_path_;
  std::map<std::uint32_t, wire::SharedBuffer> sources_;
  std::uint64_t source_bytes_ = 0;
  std::deque<Failure> failures_;
};

}  // namespace stepbox::host
