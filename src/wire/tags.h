#pragma once

#include <cstdint>

// The CBOR tags that the codecs of values read and write. docs/reference/values.md lists them all.
namespace stepbox::wire::tag {

// Registered with IANA.
inline constexpr std::uint64_t kBignum = 2;
inline constexpr std::uint64_t kNegativeBignum = 3;
inline constexpr std::uint64_t kObject = 27;  // [type name, parts...]
inline constexpr std::uint64_t kShareable = 28;
inline constexpr std::uint64_t kSharedReference = 29;
inline constexpr std::uint64_t kSet = 258;
inline constexpr std::uint64_t kSurrogateText = 273;
inline constexpr std::uint64_t kComplex = 43000;

// RFC 8746. The bytes under one of these reach the converter as a bytearray, for an array to own.
constexpr bool is_typed_array(std::uint64_t number) { return number >= 64 && number <= 87; }

// Our own. A reader that ignores them sees the nearest plain type.
inline constexpr std::uint64_t kTuple = 46000;
inline constexpr std::uint64_t kFrozenSet = 46001;
inline constexpr std::uint64_t kByteArray = 46002;

}  // namespace stepbox::wire::tag
