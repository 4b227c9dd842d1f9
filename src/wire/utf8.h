#pragma once

#include <algorithm>
#include <string>
#include <string_view>

// Text from another process, which may hold any bytes.
namespace stepbox::wire {

// Each byte that is not part of a UTF-8 character becomes U+FFFD.
std::string valid_utf8(std::string_view bytes);

// How many bytes at the end begin a character that is not complete yet.
std::size_t incomplete_suffix(std::string_view bytes);

inline bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0) != 0x80;
}

inline std::size_t count_characters(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, starts_character));
}

std::string_view trimmed(std::string_view text);

}  // namespace stepbox::wire
