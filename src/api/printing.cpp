// Values in the words of python/stepbox/_values/preview.py, in bounded time and space.

#include "api/printing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <ostream>

#include "host/session/text.h"

namespace stepbox::api {
namespace {

using wire::count_characters;
using Type = Value::Type;

constexpr unsigned kMaxPrintedDepth = 50;
constexpr std::size_t kMaxIntBits = 14'000;  // Decimal digits take quadratic time.

std::string_view first_characters(std::string_view text, std::size_t count) {
  for (std::size_t end = 0; end < text.size(); ++end) {
    if (host::starts_character(text[end]) && count-- == 0) return text.substr(0, end);
  }
  return text;
}

std::string spell_int(BigInt number) {
  Bytes& bytes = number.magnitude;
  if (bytes.empty()) return "0";
  const std::size_t bits =
      8 * bytes.size() - std::countl_zero(std::to_integer<unsigned char>(bytes.front()));
  if (bits > kMaxIntBits) return "<int of " + host::format_count(bits) + " bits>";
  std::string digits;
  while (!bytes.empty()) {
    unsigned remainder = 0;
    for (std::byte& byte : bytes) {
      const unsigned part = remainder << 8 | std::to_integer<unsigned>(byte);
      byte = static_cast<std::byte>(part / 10);
      remainder = part % 10;
    }
    digits += static_cast<char>('0' + remainder);
    if (bytes.front() == std::byte{}) bytes.erase(bytes.begin());
  }
  if (number.negative) digits += '-';
  return {digits.rbegin(), digits.rend()};
}

// With no ".0" after a whole number.
std::string spell_real(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> text{};
  const auto end =
      std::to_chars(text.data(), text.data() + text.size(), number,
                    is_plain ? std::chars_format::fixed : std::chars_format::scientific);
  return {text.data(), end.ptr};
}

std::string spell_float(double number) {
  const std::string text = spell_real(number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string spell_complex(std::complex<double> number) {
  std::string imaginary = spell_real(number.imag()) + "j";
  if (number.real() == 0 && !std::signbit(number.real())) return imaginary;
  return "(" + spell_real(number.real()) + (imaginary[0] == '-' ? "" : "+") + imaginary + ")";
}

// Unlike Python, this escapes no character above U+00A0: that would take Unicode's tables.
std::string quote(std::string_view text, bool is_bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  const bool prefers_double = text.find('\'') != text.npos && text.find('"') == text.npos;
  const char mark = prefers_double ? '"' : '\'';
  std::string quoted(1, mark);
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    bool is_hidden = byte < 0x20 || byte == 0x7f || (is_bytes && byte > 0x7f);
    if (!is_bytes && byte == 0xc2 && static_cast<unsigned char>(text[i + 1]) <= 0xa0) {
      byte = static_cast<unsigned char>(text[++i]);
      is_hidden = true;
    }
    if (byte == '\n' || byte == '\r' || byte == '\t') {
      quoted += byte == '\n' ? "\\n" : byte == '\r' ? "\\r" : "\\t";
    } else if (is_hidden) {
      quoted += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 0xf]};
    } else {
      if (text[i] == mark || text[i] == '\\') quoted += '\\';
      quoted += text[i];
    }
  }
  return quoted + mark;
}

class Printer {
 public:
  explicit Printer(std::size_t max_length)
      : max_length_(std::min(max_length, std::string().max_size())) {}

  void write_text(std::string_view text) { add(clipped(text)); }

  void write(const Value& value, unsigned depth = 0) {
    switch (value.type()) {
      case Type::kNone:
        return add("None");
      case Type::kBool:
        return add(value.as<bool>() ? "True" : "False");
      case Type::kInt:
        return add(spell_int(value.as<BigInt>()));
      case Type::kFloat:
        return add(spell_float(value.as<double>()));
      case Type::kComplex:
        return add(spell_complex(value.as<std::complex<double>>()));
      case Type::kStr:
        return add(quote(clipped(value.as<std::string_view>()), false));
      case Type::kBytes:
        return write_bytes(value.as<Bytes>());
      case Type::kList:
        return write_items("[", value.items(), "]", depth);
      case Type::kTuple:
        return write_items("(", value.items(), value.items().size() == 1 ? ",)" : ")", depth);
      case Type::kSet:
        return value.items().empty() ? add("set()") : write_items("{", value.items(), "}", depth);
      case Type::kFrozenSet:
        if (value.items().empty()) return add("frozenset()");
        return write_items("frozenset({", value.items(), "})", depth);
      case Type::kDict:
        return write_items("{", value.entries(), "}", depth);
      case Type::kOpaque:
        return write_text(value.as<Opaque>().text);
    }
  }

  std::string finish(const Value& value) && {
    if (!is_full()) return std::move(text_);
    std::string text = std::string(first_characters(text_, max_length_)) + "... (cut short";
    if (const auto length = length_of(value)) {
      text += "; its length is " + host::format_count(*length);
    }
    return text + ")";
  }

 private:
  static std::optional<std::size_t> length_of(const Value& value) {
    switch (value.type()) {
      case Type::kStr:
        return count_characters(value.as<std::string_view>());
      case Type::kBytes:
        return value.as<Bytes>().size();
      case Type::kDict:
        return value.entries().size();
      case Type::kList:
      case Type::kTuple:
      case Type::kSet:
      case Type::kFrozenSet:
        return value.items().size();
      default:
        return std::nullopt;
    }
  }

  bool is_full() const { return length_ > max_length_; }

  std::string clipped(std::string_view text) const {
    return host::valid_utf8(first_characters(text, max_length_ + 1));
  }

  void add(std::string_view text) {
    text_ += text;
    length_ += count_characters(text);
  }

  void write_bytes(const Bytes& bytes) {
    const std::size_t size = std::min(bytes.size(), max_length_ + 1);
    add("b" + quote({reinterpret_cast<const char*>(bytes.data()), size}, true));
  }

  void write(const std::pair<Value, Value>& entry, unsigned depth) {
    write(entry.first, depth);
    add(": ");
    write(entry.second, depth);
  }

  template <class Item>
  void write_items(std::string_view opening, const std::vector<Item>& items,
                   std::string_view closing, unsigned depth) {
    add(opening);
    if (depth > kMaxPrintedDepth) add("...");
    for (std::size_t i = 0; i < items.size() && depth <= kMaxPrintedDepth && !is_full(); ++i) {
      if (i > 0) add(", ");
      write(items[i], depth + 1);
    }
    add(closing);
  }

  const std::size_t max_length_;
  std::size_t length_ = 0;
  std::string text_;
};

}  // namespace

std::string preview(const Value& value, std::size_t max_length) {
  // The worker has cut this one already, and said so in it.
  if (value.type() == Type::kOpaque) return value.repr(2 * max_length);
  if (value.type() != Type::kStr) return value.repr(max_length);
  Printer printer(max_length);
  printer.write_text(value.as<std::string_view>());
  return std::move(printer).finish(value);
}

}  // namespace stepbox::api

namespace stepbox {

std::string Value::repr(std::size_t max_length) const {
  api::Printer printer(max_length);
  printer.write(*this);
  return std::move(printer).finish(*this);
}

std::ostream& operator<<(std::ostream& stream, const Value& value) {
  return stream << value.repr();
}

}  // namespace stepbox
