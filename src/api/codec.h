#pragma once

#include <cstdint>
#include <string_view>

#include "stepbox/value.h"
#include "wire/buffer.h"

// Values to and from the encoding of docs/reference/values.md.
namespace stepbox::api {

inline constexpr unsigned kMaxDepth = 200;

// Throws std::invalid_argument for a value that Python cannot hold.
wire::Buffer encode(const Value& value);

// Reads untrusted bytes. Throws wire::Malformed for all but one whole value that takes at most
// `max_size` bytes of memory, with a shared part counted each time that it appears.
Value decode(std::string_view bytes, std::uint64_t max_size);

}  // namespace stepbox::api
