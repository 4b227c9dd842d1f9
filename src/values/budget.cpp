#include "values/budget.h"

#include <algorithm>
#include <string>

#include "wire/tags.h"

namespace stepbox::values {
namespace {

std::string describe_size(std::uint64_t bytes) {
  for (const char* unit : {" bytes", " KiB", " MiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) return std::to_string(bytes) + unit;
    bytes /= 1024;
  }
  return std::to_string(bytes) + " GiB";
}

}  // namespace

Extent Budget::start() { return {walked_, std::exchange(deepest_, depth_)}; }

Extent Budget::finish(Extent started) {
  const Extent extent{walked_ - started.size, deepest_ - depth_};
  deepest_ = std::max(deepest_, started.height);
  return extent;
}

void Budget::text(std::string_view utf8) {
  std::uint8_t highest = 0;
  std::uint64_t length = 0;
  for (const char each : utf8) {
    const auto byte = static_cast<std::uint8_t>(each);
    highest = std::max(highest, byte);
    length += (byte & 0xc0) != 0x80 ? 1 : 0;
  }
  // One wide character widens the whole string.
  const std::uint64_t width = highest >= 0xf0 ? 4 : highest >= 0xc4 ? 2 : 1;
  add((highest < 0x80 ? 56 : 80) + length * width, length * width);
}

void Budget::converted(PyObject* converter, std::uint64_t tag, PyObject* content) {
  std::uint64_t size = wire::tag::is_typed_array(tag) ? 400 : 64;
  if (tag == wire::tag::kObject && max_size_ != UINT64_MAX) {
    const py::Ref weight = py::Ref::borrow(converter).attribute("weigh")(py::Ref::borrow(content));
    size = PyLong_AsUnsignedLongLong(weight.get());
    if (size == UINT64_MAX && PyErr_Occurred() != nullptr) {
      PyErr_Clear();
      refuse_size();
    }
  }
  add(size, 64);
}

void Budget::reference(Extent target) {
  has_references_ = true;
  reach(depth_ + target.height);
  add(target.size, target.size);
}

void Budget::reach(unsigned depth) {
  if (depth > kMaxDepth) {
    throw Refused("the value is nested more than " + std::to_string(kMaxDepth) +
                  " levels deep, which is the greatest depth that can be copied, or has a cycle. "
                  "Pass a flatter one");
  }
  deepest_ = std::max(deepest_, depth);
}

void Budget::refuse_size() const {
  std::string message = "the value is too large to copy";
  if (max_size_ != UINT64_MAX) {
    message += ": it would take more than " + describe_size(max_size_) + " (value_size)";
  }
  if (has_references_) message += ", counting shared parts each time that they appear";
  throw Refused(message + ". Pass a part or a summary of it, or write it to a file");
}

py::Ref* RecentTexts::slot(std::string_view utf8) {
  constexpr std::size_t kLongest = 40;
  constexpr unsigned kTooFewToMatter = 16;
  constexpr unsigned kSlotBits = 10;
  if (utf8.size() > kLongest) return nullptr;
  if (slots_.empty()) {
    if (++seen_ <= kTooFewToMatter) return nullptr;
    slots_.resize(std::size_t{1} << kSlotBits);
  }
  std::uint32_t hash = 0;
  for (const char byte : utf8) hash = hash * 33 + static_cast<std::uint8_t>(byte);
  return &slots_[hash * 0x9e3779b1U >> (32 - kSlotBits)];
}

bool RecentTexts::holds(const py::Ref* slot, std::string_view utf8) {
  return slot != nullptr && *slot && py::ascii_view(slot->get()) == utf8;
}

void RecentTexts::keep(py::Ref* slot, PyObject* text) {
  if (slot != nullptr && PyUnicode_IS_ASCII(text)) *slot = py::Ref::borrow(text);
}

}  // namespace stepbox::values
