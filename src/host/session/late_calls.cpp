#include "host/session/late_calls.h"

#include <utility>

#include "host/session/text.h"

namespace stepbox::host {
namespace {

// A call that never answers stays here, and the worker can choose a method's name.
constexpr std::size_t kMostRunning = 1000;
constexpr std::size_t kMostNames = 10;

using Counts = std::map<std::string, std::uint64_t>;

void count(Counts& counts, const std::string& name) {
  if (counts.size() < kMostNames || counts.contains(name)) ++counts[name];
}

std::string call_of(const std::string& name, std::uint64_t calls) {
  return (calls == 1 ? "A call" : "Each of " + format_count(calls) + " calls") + " of the tool " +
         name;
}

}  // namespace

void LateCalls::give_up(std::uint64_t ticket, const std::string& name) {
  running_.try_emplace(ticket, Running{name});
  if (running_.size() > kMostRunning) running_.erase(running_.begin());
}

void LateCalls::ended(std::uint64_t ticket, bool has_returned) {
  if (const auto call = running_.extract(ticket); call && has_returned)
    returned(call.mapped().name);
}

void LateCalls::returned(const std::string& name) { count(returned_, name); }

std::vector<Warning> LateCalls::take_warnings() {
  std::vector<Warning> warnings;
  for (const auto& [name, calls] : std::exchange(returned_, {})) {
    warnings.push_back(
        {"late_call",
         call_of(name, calls) +
             " returned after the code had stopped waiting for it. It has taken effect, "
             "and only its result is lost: do not repeat it if that would act twice."});
  }
  Counts untold;
  for (auto& [ticket, call] : running_) {
    if (!std::exchange(call.is_told, true)) count(untold, call.name);
  }
  for (const auto& [name, calls] : untold) {
    warnings.push_back(
        {"late_call", call_of(name, calls) +
                          " had not ended when the code stopped waiting for it. It may still take "
                          "effect: check before you repeat it."});
  }
  return warnings;
}

}  // namespace stepbox::host
