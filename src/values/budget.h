#pragma once

#include "values/python.h"

#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace stepbox::values {

inline constexpr unsigned kMaxDepth = 200;

// A value is past a bound. Encoding makes it a TypeError, and decoding a ValueError.
class Refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What a part of a value amounts to for whoever walks it, to print, hash or serialise it.
struct Extent {
  std::uint64_t size = 0;
  unsigned height = 0;
};

// Counts a value's size and depth. The encoder and the decoder make the same calls in the same
// order, before they allocate. Sizes are those of 64-bit CPython, rounded as its allocator does.
class Budget {
 public:
  explicit Budget(std::uint64_t max_size) : max_size_(max_size) {}

  // One level of nesting, for as long as it lives.
  class Level {
   public:
    explicit Level(Budget& budget) : budget_(budget) { budget_.reach(++budget_.depth_); }
    Level(const Level&) = delete;
    ~Level() { --budget_.depth_; }

   private:
    Budget& budget_;
  };

  // Measures what is counted between start() and finish().
  Extent start();
  Extent finish(Extent started);

  void integer(bool negative, std::uint64_t argument) {
    if (argument > (negative ? 4 : 256)) add(32, 8);  // CPython keeps -5 to 256 ready made.
  }
  void real() { add(32, 8); }
  void bignum(std::uint64_t bytes) { add(32 + bytes + bytes / 15, bytes); }
  void bytes(std::uint64_t count) { add(64 + count, count); }
  void sequence(std::uint64_t count) { add(64 + 8 * count, 64 + 8 * count); }
  void set(std::uint64_t count) { add(count < 5 ? 224 : 224 + 64 * count, 64 + 8 * count); }
  void dict(std::uint64_t count) { add(count == 0 ? 64 : 160 + 48 * count, 64 + 16 * count); }
  void text(std::string_view utf8);
  void repeated_text(std::uint64_t length) { add(length, length); }

  // An object that the converter makes, beyond its parts.
  void converted(PyObject* converter, std::uint64_t tag, PyObject* content);

  // A shared part takes no more memory, but it counts each time that it appears: otherwise a few
  // bytes could stand for a value that nobody can print.
  void reference(Extent target);
  void shareable() { add(48, 0); }  // The decoder's note of a shared part.

  std::uint64_t room() const { return max_size_ - size_; }
  std::uint64_t walked() const { return walked_; }
  [[noreturn]] void refuse_size() const;

 private:
  void add(std::uint64_t size, std::uint64_t walked) {
    if (max_size_ != UINT64_MAX) {
      if (size > room()) refuse_size();
      size_ += size;
    }
    if (__builtin_add_overflow(walked_, walked, &walked_)) refuse_size();
  }
  void reach(unsigned depth);

  std::uint64_t max_size_;
  std::uint64_t size_ = 0;
  std::uint64_t walked_ = 0;
  unsigned depth_ = 0;
  unsigned deepest_ = 0;
  bool has_references_ = false;
};

// Short ASCII strings seen lately, so that the keys of a million records are not a million objects
// each. The encoder keeps the same table, to count as the decoder will.
class RecentTexts {
 public:
  // Where such a string is kept, or null if it is not worth keeping.
  py::Ref* slot(std::string_view utf8);

  static bool holds(const py::Ref* slot, std::string_view utf8);
  static void keep(py::Ref* slot, PyObject* text);

 private:
  std::vector<py::Ref> slots_;
  unsigned seen_ = 0;
};

}  // namespace stepbox::values
