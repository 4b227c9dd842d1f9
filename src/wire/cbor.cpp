#include "wire/cbor.h"

#include <bit>
#include <cmath>
#include <limits>

namespace stepbox::wire {
namespace {

// 24 to 27: an argument of 1, 2, 4 or 8 bytes follows.
constexpr std::uint8_t kFirstSizedInfo = 24;
constexpr std::uint8_t kHalfInfo = 25;
constexpr std::uint8_t kSingleInfo = 26;
constexpr std::uint8_t kDoubleInfo = 27;

void write_head(Buffer& out, Major major, unsigned info, std::uint64_t argument) {
  const std::size_t width = info < kFirstSizedInfo ? 0 : std::size_t{1} << (info - kFirstSizedInfo);
  char* bytes = out.extend(1 + width);
  bytes[0] = static_cast<char>(static_cast<unsigned>(major) << 5 | info);
  for (std::size_t i = width; i > 0; --i, argument >>= 8) bytes[i] = static_cast<char>(argument);
}

double from_half(std::uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 0x1f);
  const auto mantissa = static_cast<double>(bits & 0x3ff);
  double magnitude = std::numeric_limits<double>::quiet_NaN();
  if (exponent == 0) {
    magnitude = std::ldexp(mantissa, -24);
  } else if (exponent != 0x1f) {
    magnitude = std::ldexp(mantissa + 1024, exponent - 25);
  } else if (mantissa == 0) {
    magnitude = std::numeric_limits<double>::infinity();
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace

double Head::real() const {
  if (info == kHalfInfo) return from_half(argument);
  if (info == kSingleInfo) return std::bit_cast<float>(static_cast<std::uint32_t>(argument));
  return std::bit_cast<double>(argument);
}

void CborWriter::head(Major major, std::uint64_t argument) {
  unsigned info = kDoubleInfo;
  if (argument < kFirstSizedInfo) {
    info = static_cast<unsigned>(argument);
  } else if (argument <= 0xff) {
    info = kFirstSizedInfo;
  } else if (argument <= 0xffff) {
    info = kHalfInfo;
  } else if (argument <= 0xffffffff) {
    info = kSingleInfo;
  }
  write_head(out_, major, info, argument);
}

void CborWriter::integer(std::int64_t value) {
  const auto bits = static_cast<std::uint64_t>(value);
  head(value < 0 ? Major::kNegative : Major::kUnsigned, value < 0 ? ~bits : bits);
}

void CborWriter::real(double value) {
  write_head(out_, Major::kSimple, kDoubleInfo, std::bit_cast<std::uint64_t>(value));
}

Head CborReader::head() {
  const auto first = static_cast<std::uint8_t>(take(1)[0]);
  const auto info = static_cast<std::uint8_t>(first & 0x1f);
  Head head{static_cast<Major>(first >> 5), info, info};
  if (info > kDoubleInfo) throw Malformed("an item has an indefinite or reserved length");
  if (info >= kFirstSizedInfo) {
    head.argument = 0;
    for (const char byte : take(std::uint64_t{1} << (info - kFirstSizedInfo))) {
      head.argument = head.argument << 8 | static_cast<std::uint8_t>(byte);
    }
  }
  const bool counted = head.major >= Major::kBytes && head.major <= Major::kMap;
  if (counted && head.argument > rest_.size() / (head.major == Major::kMap ? 2 : 1)) {
    throw Malformed("an item is longer than its message");
  }
  return head;
}

std::uint64_t CborReader::expect(Major major) {
  const Head found = head();
  if (found.major != major) throw Malformed("an item has the wrong type");
  return found.argument;
}

std::string_view CborReader::take(std::uint64_t count) {
  if (count > rest_.size()) throw Malformed("a message is cut short");
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

void CborReader::expect_end() const {
  if (!rest_.empty()) throw Malformed("a message has bytes after its end");
}

std::uint64_t count_items(std::string_view bytes) {
  std::uint64_t count = 0;
  try {
    for (CborReader in(bytes); !in.rest().empty(); ++count) {
      const Head item = in.head();
      if (item.major == Major::kBytes || item.major == Major::kText) in.take(item.argument);
    }
  } catch (const Malformed&) {
    return count;
  }
  return count;
}

}  // namespace stepbox::wire
