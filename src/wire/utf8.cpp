#include "wire/utf8.h"

namespace stepbox::wire {
namespace {

std::size_t announced_length(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

// The length of the character that `bytes` starts with, or 0.
std::size_t character_length(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  const std::size_t length = announced_length(lead);
  if (length <= 1) return length;
  if (length > bytes.size() || std::ranges::any_of(bytes.substr(1, length - 1), starts_character)) {
    return 0;
  }
  const auto second = static_cast<unsigned char>(bytes[1]);
  const bool overlong = (lead == 0xe0 && second < 0xa0) || (lead == 0xf0 && second < 0x90);
  const bool no_character = (lead == 0xed && second >= 0xa0) || (lead == 0xf4 && second >= 0x90);
  return overlong || no_character ? 0 : length;
}

}  // namespace

std::string valid_utf8(std::string_view bytes) {
  std::string text;
  std::size_t good = 0;
  while (good < bytes.size()) {
    if (const std::size_t length = character_length(bytes.substr(good)); length > 0) {
      good += length;
      continue;
    }
    text.append(bytes.substr(0, good)).append("\xef\xbf\xbd");
    bytes.remove_prefix(good + 1);
    good = 0;
  }
  return text.append(bytes);
}

std::size_t incomplete_suffix(std::string_view bytes) {
  for (std::size_t count = 1; count <= std::min<std::size_t>(3, bytes.size()); ++count) {
    const char byte = bytes[bytes.size() - count];
    if (!starts_character(byte)) continue;
    return announced_length(static_cast<unsigned char>(byte)) > count ? count : 0;
  }
  return 0;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\f\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

}  // namespace stepbox::wire
