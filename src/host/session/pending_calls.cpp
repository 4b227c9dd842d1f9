#include "host/session/pending_calls.h"

#include <algorithm>
#include <span>
#include <utility>

#include "host/session/text.h"

namespace stepbox::host {
namespace {

constexpr std::size_t kRecordedErrorSize = 1000;
constexpr std::size_t kMaxMethodNameSize = 1000;

ToolAnswer timed_out(const std::string& name, double timeout) {
  const std::string message = "the tool " + name + " did not answer within " +
                              format_seconds(timeout) + " (Limits.tool_timeout)";
  return {wire::ToolOutcome::kTimedOut, wire::Buffer(message), "TimeoutError: " + message};
}

}  // namespace

bool names_method(const std::string& name) {
  return name.size() <= kMaxMethodNameSize && name.find('.') != std::string::npos &&
         valid_utf8(name) == name;
}

void PendingCalls::begin_step() {
  records_.clear();
  endings_.clear();
}

void PendingCalls::forget_calls() {
  open_.clear();
  open_bytes_ = 0;
}

std::uint64_t PendingCalls::open(const wire::ToolCall& call, std::uint64_t size,
                                 std::optional<double> timeout) {
  open_[++last_ticket_] = {call.id, call.name, size, sys::Clock::now(), timeout, records_.size()};
  open_bytes_ += size;
  records_.push_back({call.name, 0, {}});
  endings_.emplace_back();
  return last_ticket_;
}

void PendingCalls::answer(std::uint64_t ticket, ToolAnswer answer) {
  const std::lock_guard lock(mutex_);
  answered_.push_back({ticket, std::move(answer), sys::Clock::now()});
}

std::vector<PendingCalls::Settled> PendingCalls::collect() {
  std::vector<Answered> answers;
  {
    const std::lock_guard lock(mutex_);
    answers.swap(answered_);
  }
  const std::size_t real_answers = answers.size();
  for (const auto& [ticket, call] : open_) {
    if (!call.timeout || sys::Clock::now() < call.deadline()) continue;
    const auto answered = std::ranges::find(answers, ticket, &Answered::ticket);
    if (answered != answers.end() && answered->at < call.deadline()) continue;
    answers.push_back({ticket, {}, call.deadline()});
    late_.give_up(ticket, call.name);
  }
  for (const Answered& one : std::span(answers).first(real_answers)) {
    late_.ended(one.ticket, one.answer.error.empty());
  }
  std::vector<Settled> settled;
  for (auto& [ticket, answer, at] : answers) {
    const auto node = open_.extract(ticket);
    if (!node) continue;
    const Call& call = node.mapped();
    open_bytes_ -= call.size;
    const bool is_late = call.timeout && at >= call.deadline();
    if (is_late) {
      answer = timed_out(call.name, *call.timeout);
      at = call.deadline();
    }
    if (call.record) {
      endings_[*call.record] = at;
      if (is_late) records_[*call.record].ending = ToolCall::Ending::kTimedOut;
      records_[*call.record].duration = sys::to_seconds(at - call.start);
      records_[*call.record].error = valid_utf8(answer.error.substr(0, kRecordedErrorSize));
    }
    settled.push_back(
        {{call.id, answer.outcome}, wire::share(std::move(answer.body)), call.record.has_value()});
  }
  return settled;
}

sys::Instant PendingCalls::next_deadline() const {
  sys::Instant soonest = sys::kNever;
  for (const auto& [ticket, call] : open_) soonest = std::min(soonest, call.deadline());
  return soonest;
}

void PendingCalls::give_up(Stop& stop) {
  std::string ended = records_.empty() ? "" : records_.back().name;
  for (std::size_t i = 0; i < records_.size(); ++i) {
    if (endings_[i] < stop.at) continue;
    ended = records_[i].name;
    if (records_[i].error.empty()) late_.returned(ended);
  }
  std::string awaited;
  for (const auto& [ticket, call] : open_) {
    if (!call.record) continue;
    late_.give_up(ticket, call.name);
    if (awaited.empty()) awaited = call.name;
  }
  if (!is_clock(stop.cause)) return;
  stop.tool_has_ended = awaited.empty();
  stop.detail = awaited.empty() ? ended : awaited;
}

std::vector<ToolCall> PendingCalls::take_records() {
  for (auto& [ticket, call] : open_) {
    if (const auto record = std::exchange(call.record, std::nullopt)) {
      records_[*record].duration = sys::to_seconds(sys::Clock::now() - call.start);
      records_[*record].error = "still running when the step ended";
      records_[*record].ending = ToolCall::Ending::kUnfinished;
    }
  }
  return std::exchange(records_, {});
}

}  // namespace stepbox::host
