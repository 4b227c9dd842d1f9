#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

// The bytes of regular files. Each function sets errno when it fails.
namespace stepbox::sys {

// Fills `buffer`, or stops at the file's end. Returns the count, or -1.
std::int64_t read_at(int fd, std::span<char> buffer, std::uint64_t offset);

bool write_at(int fd, std::string_view bytes, std::uint64_t offset);

// Claims the room that copy_content will need, and changes no byte. False if there is none.
bool reserve_for_copy(int source, int target);

// False too if either cannot be read.
bool has_same_content(int one, int other);

// Gives `target` the content of `source`, in place: by reflink where there is one, and else by
// writing only the blocks that differ. Holes cost nothing. It gives up once `cancelled` is set.
bool copy_content(int source, int target, const std::atomic<bool>* cancelled = nullptr);

}  // namespace stepbox::sys
