#include "host/session/capture.h"

#include <algorithm>
#include <utility>

#include "host/session/text.h"

namespace stepbox::host {

std::string Capture::add(std::string_view bytes) {
  unfinished_.append(bytes);
  const std::size_t complete = unfinished_.size() - incomplete_suffix(unfinished_);
  std::string text = valid_utf8(std::string_view(unfinished_).substr(0, complete));
  unfinished_.erase(0, complete);
  keep(text);
  return text;
}

std::string Capture::flush() {
  std::string text = valid_utf8(std::exchange(unfinished_, {}));
  keep(text);
  return text;
}

void Capture::keep(std::string_view text) {
  const std::uint64_t head_limit = limit_ ? *limit_ / 2 : UINT64_MAX;
  std::size_t split = 0;
  if (text.size() <= head_limit - std::min(total_, head_limit)) {
    split = text.size();
    total_ += wire::count_characters(text);
  }
  for (; split < text.size(); ++split) {
    if (!starts_character(text[split])) continue;
    if (total_ >= head_limit) break;
    ++total_;
  }
  head_.append(text.substr(0, split));
  text.remove_prefix(split);
  if (text.empty()) return;
  total_ += wire::count_characters(text);
  tail_.append(text);
  // A character has at most four bytes. The slack makes trimming rare.
  if (tail_.size() / 8 > *limit_) trim_tail();
}

void Capture::trim_tail() {
  std::size_t start = tail_.size();
  for (std::uint64_t wanted = *limit_ - *limit_ / 2; wanted > 0 && start > 0;) {
    if (starts_character(tail_[--start])) --wanted;
  }
  tail_.erase(0, start);
}

std::string Capture::take_text() {
  if (omitted() == 0) return std::move(head_.append(tail_));
  trim_tail();
  return head_ + marker() + tail_;
}

std::string Capture::marker() const {
  const char* const unit = omitted() == 1 ? " character" : " characters";
  return "\n... [" + format_count(omitted()) + unit + " omitted] ...\n";
}

std::uint64_t Capture::index_in_text(std::uint64_t count) const {
  if (omitted() == 0) return count;
  const std::uint64_t head = limit_.value_or(0) / 2;
  if (count < head + omitted()) return std::min(count, head);
  return count - omitted() + marker().size();
}

}  // namespace stepbox::host
