#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sys/file_status.h"

// The files that another process has open or mapped, from /proc.
namespace stepbox::sys {

struct OpenDescriptor {
  int number = -1;
  FileStatus status;
  // The rest is filled in for regular files and folders. The path may lead elsewhere by now.
  std::string path;
  bool writes = false;
  bool appends = false;
};

struct FileMapping {
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint64_t offset = 0;
  int protection = 0;
  bool is_shared = false;
  std::uint64_t inode = 0;
  std::string path;
  bool is_deleted = false;

  bool writes() const;
};

// These two are empty if the process cannot be read, or has more than they are bounded to.
std::optional<std::vector<OpenDescriptor>> list_descriptors(pid_t pid);
// Without programs and libraries.
std::optional<std::vector<FileMapping>> list_data_mappings(pid_t pid);

// "/proc/PID/fd/NUMBER".
std::string descriptor_path(pid_t pid, int number);

// The pages that are not private and writable. Mapping a file changes it, and allocating does not.
// It is quick, and 0 if the process cannot be read.
std::uint64_t count_non_data_pages(pid_t pid);

// What the kernel may hold for the pipes and sockets of these processes. It does not tell another
// process how full they are, so each counts as full. Reads every descriptor's link in /proc.
std::uint64_t buffer_capacity(std::span<const pid_t> processes);

}  // namespace stepbox::sys
