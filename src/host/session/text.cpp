#include "host/session/text.h"

#include <array>
#include <charconv>
#include <cmath>

namespace stepbox::host {
namespace {

// Not printf, whose decimal point follows the host's locale.
std::string format_real(double value) {
  std::array<char, 32> text{};
  const auto end =
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::general, 6);
  return {text.data(), end.ptr};
}

}  // namespace

std::string_view source_line(std::string_view source, std::uint32_t number) {
  if (number == 0) return {};
  for (; number > 1; --number) {
    const std::size_t end = source.find_first_of("\r\n");
    if (end == std::string_view::npos) return {};
    source.remove_prefix(end + (source.substr(end, 2) == "\r\n" ? 2 : 1));
  }
  return trimmed(source.substr(0, source.find_first_of("\r\n")));
}

std::string format_size(std::uint64_t bytes, std::uint64_t limit) {
  constexpr std::array kBinaryUnits{" bytes", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  constexpr std::array kDecimalUnits{" bytes", " kB", " MB", " GB", " TB", " PB", " EB"};
  const bool is_decimal =
      limit % 1000 == 0 && limit % (1 << 20) != 0 && (limit % 1024 != 0 || limit % 1'000'000 == 0);
  const double base = is_decimal ? 1000 : 1024;
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= base; ++unit) value /= base;
  return format_real(std::round(value * 10) / 10) +
         (is_decimal ? kDecimalUnits : kBinaryUnits)[unit];
}

std::string format_size(std::uint64_t bytes) { return format_size(bytes, bytes); }

std::string format_seconds(double seconds) { return format_real(seconds) + " s"; }

std::string format_count(std::uint64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, 1, ',');
  return digits;
}

}  // namespace stepbox::host
