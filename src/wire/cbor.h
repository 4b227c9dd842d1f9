#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>

#include "wire/buffer.h"

// The items of RFC 8949, with definite lengths only.
namespace stepbox::wire {

// The peer sent bytes that break the protocol.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Major : std::uint8_t {
  kUnsigned,
  kNegative,
  kBytes,
  kText,
  kArray,
  kMap,
  kTag,
  kSimple
};

// The start of an item. `argument` is its value, length or tag number.
struct Head {
  Major major;
  std::uint8_t info;
  std::uint64_t argument;

  bool is_null() const { return major == Major::kSimple && info == 22; }
  bool is_boolean() const { return major == Major::kSimple && (info == 20 || info == 21); }
  bool is_real() const { return major == Major::kSimple && info >= 25; }
  bool boolean() const { return info == 21; }
  double real() const;
};

class CborWriter {
 public:
  explicit CborWriter(Buffer& out) : out_(out) {}

  void head(Major major, std::uint64_t argument);
  void integer(std::int64_t value);
  void real(double value);
  void boolean(bool value) { head(Major::kSimple, value ? 21 : 20); }
  void null() { head(Major::kSimple, 22); }
  void bytes(std::string_view value) { string(Major::kBytes, value); }
  void text(std::string_view value) { string(Major::kText, value); }

 private:
  void string(Major major, std::string_view value) {
    head(major, value.size());
    out_.append(value);
  }

  Buffer& out_;
};

// Reads untrusted bytes. Every method throws Malformed rather than pass their end.
class CborReader {
 public:
  explicit CborReader(std::string_view bytes) : rest_(bytes) {}

  // A length or count is checked against the bytes that remain, so it is safe to loop over.
  Head head();
  std::uint64_t expect(Major major);
  std::string_view take(std::uint64_t count);

  std::string_view rest() const { return rest_; }
  void expect_end() const;

 private:
  std::string_view rest_;
};

// The items in untrusted bytes, nested ones too, up to the first that is malformed.
std::uint64_t count_items(std::string_view bytes);

}  // namespace stepbox::wire
