#include "host/session/history.h"

#include <cctype>
#include <functional>

#include "host/session/text.h"

namespace stepbox::host {
namespace {

constexpr std::uint32_t kRecentSteps = 20;
// Whatever the worker says that it needs. Beyond this, a stop's frames in the oldest lack their
// line.
constexpr std::uint64_t kMostSourceBytes = std::uint64_t{256} << 20;

std::size_t digest(std::string_view text) { return std::hash<std::string_view>{}(text); }

// Addresses and step numbers differ between two failures that are otherwise the same.
std::string without_incidentals(std::string_view message) {
  std::string plain;
  while (!message.empty()) {
    const bool incidental = plain.ends_with(" at 0x") || plain.ends_with("<step ");
    if (!incidental || std::isxdigit(static_cast<unsigned char>(message[0])) == 0) {
      plain += message[0];
    }
    message.remove_prefix(1);
  }
  return plain;
}

}  // namespace

void History::begin_step(wire::SharedBuffer source, std::string script_path) {
  current_ = std::move(source);
  script_path_ = std::move(script_path);
  ++step_;
}

std::string History::filename(std::uint32_t step) const {
  if (step == step_ && is_script()) return valid_utf8(script_path_);
  return "<step " + std::to_string(step) + ">";
}

void History::keep(std::uint32_t step, const wire::SharedBuffer& source) {
  if (sources_.emplace(step, source).second) source_bytes_ += source->size();
  while (source_bytes_ > kMostSourceBytes) release(sources_.begin()->first);
}

void History::release(std::uint32_t step) {
  if (const auto gone = sources_.extract(step)) source_bytes_ -= gone.mapped()->size();
}

void History::keep_source() { keep(step_, current_); }

void History::release_sources(const std::vector<std::uint32_t>& steps) {
  for (const std::uint32_t step : steps) release(step);
}

void History::continue_from(std::uint32_t step,
                            const std::map<std::uint32_t, wire::SharedBuffer>& sources) {
  step_ = step;
  forget_sources();
  for (const auto& [number, source] : sources) keep(number, source);
}

std::string_view History::source(std::uint32_t step) const {
  if (step == step_ && current_) return current_->view();
  const auto found = sources_.find(step);
  return found == sources_.end() ? std::string_view() : found->second->view();
}

History::Repetition History::record_failure(const Error& error) {
  while (!failures_.empty() && step_ - failures_.front().step > kRecentSteps) failures_.pop_front();
  const std::string_view line = source_line(source(step_), error.line.value_or(0));
  // A stop's message holds measurements, which vary. Its kind says enough.
  Failure failure{step_, digest(error.kind + " " + error.type), digest(trimmed(source(step_))),
                  line.empty() ? 0 : digest(line),
                  error.type.empty() ? 0 : digest(without_incidentals(error.message))};
  for (auto earlier = failures_.rbegin(); earlier != failures_.rend(); ++earlier) {
    const bool same_code = earlier->code == failure.code;
    const bool same_line = failure.line != 0 && earlier->line == failure.line;
    if (earlier->kind == failure.kind && earlier->message == failure.message &&
        (same_code || same_line)) {
      failure.repetition = {earlier->repetition.count + 1,
                            same_code && earlier->repetition.same_code};
      break;
    }
  }
  failures_.push_back(failure);
  return failure.repetition;
}

}  // namespace stepbox::host
