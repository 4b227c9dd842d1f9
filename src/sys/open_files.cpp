#include "sys/open_files.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <unordered_set>

#include "sys/proc_files.h"
#include "sys/scope_exit.h"
#include "sys/tree.h"

namespace stepbox::sys {
namespace {

constexpr std::size_t kMaxListed = 16'384;

bool strip_deleted(std::string& path) {
  const bool is_deleted = path.ends_with(kDeletedSuffix);
  if (is_deleted) path.resize(path.size() - kDeletedSuffix.size());
  return is_deleted;
}

std::optional<OpenDescriptor> describe(pid_t pid, int folder, const char* name) {
  // Status and path come from one descriptor of ours, since the process may swap its own.
  const Fd handle(::openat(folder, name, O_PATH | O_CLOEXEC));
  const auto status = status_of(handle);
  if (!status) return {};
  OpenDescriptor descriptor{static_cast<int>(std::strtol(name, nullptr, 10)), *status};
  if (!status->is_file() && !status->is_folder()) return descriptor;
  descriptor.path = read_link(AT_FDCWD, path_of_descriptor(handle.get()).c_str());
  strip_deleted(descriptor.path);
  const auto info = read_small_file(proc_path(pid, std::string("fdinfo/") + name));
  const char* label = std::strstr(info.data(), "flags:");
  if (label == nullptr) return errno = EIO, std::nullopt;
  const long flags = std::strtol(label + std::strlen("flags:"), nullptr, 8);
  descriptor.writes = (flags & O_ACCMODE) != O_RDONLY;
  descriptor.appends = (flags & O_APPEND) != 0;
  return descriptor;
}

std::optional<FileMapping> parse_mapping(const char* line) {
  const char* path = std::strchr(line, '/');
  if (path == nullptr) return {};
  FileMapping mapping;
  std::uint64_t end = 0;
  std::array<char, 5> rights{};
  int path_column = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel's numbers fit.
  if (std::sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
                  &mapping.address, &end, rights.data(), &mapping.offset, &mapping.inode,
                  &path_column) != 5 ||
      line + path_column != path) {
    return {};
  }
  mapping.length = end - mapping.address;
  mapping.protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
                       (rights[2] == 'x' ? PROT_EXEC : 0);
  mapping.is_shared = rights[3] == 's';
  mapping.path.assign(path, std::strcspn(path, "\n"));
  constexpr std::string_view kEscapedNewline = "\\012";
  for (std::size_t at = 0; (at = mapping.path.find(kEscapedNewline, at)) != std::string::npos;) {
    mapping.path.replace(at, kEscapedNewline.size(), "\n");
  }
  mapping.is_deleted = strip_deleted(mapping.path);
  return mapping;
}

// See pipe(7). The filter refuses to change it.
constexpr std::uint64_t kPipePages = 16;
constexpr std::uint64_t kUsualSocketSize = 212'992;

std::uint64_t socket_size() {
  static const std::uint64_t size =
      labelled_number(read_small_file("/proc/sys/net/core/wmem_default"), "")
          .value_or(kUsualSocketSize);
  return size;
}

}  // namespace

bool FileMapping::writes() const { return is_shared && (protection & PROT_WRITE) != 0; }

std::string descriptor_path(pid_t pid, int number) {
  return proc_path(pid, "fd/" + std::to_string(number));
}

std::optional<std::vector<OpenDescriptor>> list_descriptors(pid_t pid) {
  const Fd folder(::open(proc_path(pid, "fd").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  std::vector<OpenDescriptor> descriptors;
  bool is_whole = true;
  const auto add = [&](const char* name) {
    is_whole &= descriptors.size() < kMaxListed;
    if (!is_whole) return;
    if (auto descriptor = describe(pid, folder.get(), name)) {
      descriptors.push_back(std::move(*descriptor));
    } else {
      is_whole = errno == ENOENT;
    }
  };
  if (!folder || !for_each_name(folder.get(), add) || !is_whole) return {};
  return descriptors;
}

std::optional<std::vector<FileMapping>> list_data_mappings(pid_t pid) {
  std::FILE* maps = std::fopen(proc_path(pid, "maps").c_str(), "re");
  if (maps == nullptr) return {};
  const ScopeExit close([maps] { std::fclose(maps); });
  std::vector<FileMapping> mappings;
  std::set<std::uint64_t> programs;
  // Room for a longest path that is all escapes.
  std::vector<char> line(20'000);
  while (std::fgets(line.data(), static_cast<int>(line.size()), maps) != nullptr) {
    auto mapping = parse_mapping(line.data());
    if (!mapping) continue;
    if (mappings.size() == kMaxListed) return {};
    if ((mapping->protection & PROT_EXEC) != 0) programs.insert(mapping->inode);
    mappings.push_back(std::move(*mapping));
  }
  if (std::ferror(maps) != 0) return {};
  std::erase_if(mappings, [&](const FileMapping& mapping) {
    return !mapping.is_shared && programs.contains(mapping.inode);
  });
  return mappings;
}

std::uint64_t count_non_data_pages(pid_t pid) {
  std::uint64_t all = 0;
  std::uint64_t data = 0;
  const auto text = read_small_file(proc_path(pid, "statm"));
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel's numbers fit.
  return std::sscanf(text.data(), "%" SCNu64 " %*u %*u %*u %*u %" SCNu64, &all, &data) == 2
             ? all - data
             : 0;
}

std::uint64_t buffer_capacity(std::span<const pid_t> processes) {
  std::unordered_set<std::string> seen;
  std::uint64_t pipes = 0;
  std::uint64_t sockets = 0;
  for (const pid_t pid : processes) {
    const Fd folder(::open(proc_path(pid, "fd").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder) {
      // A process that runs an unreadable program hides its descriptors, but not their number.
      if (errno != EACCES) continue;
      sockets +=
          labelled_number(read_small_file(proc_path(pid, "status")), "\nFDSize:").value_or(0);
      continue;
    }
    for_each_name(folder.get(), [&](const char* name) {
      const std::string target = read_link(folder.get(), name);
      const bool is_socket = target.starts_with("socket:");
      if ((!is_socket && !target.starts_with("pipe:")) || !seen.insert(target).second) return;
      ++(is_socket ? sockets : pipes);
      if (!is_socket) return;
      // Descriptors that wait in its queue may be sockets too.
      const std::string info = read_small_file(proc_path(pid, "fdinfo/") + name);
      sockets += labelled_number(info, "\nscm_fds:").value_or(0);
    });
  }
  return sockets * socket_size() + pipes * kPipePages * static_cast<std::uint64_t>(::getpagesize());
}

}  // namespace stepbox::sys
