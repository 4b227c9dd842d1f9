#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "host/workspace/root_folder.h"

// Reading and writing one file for the host, while the code may be changing the workspace.
//
// A path that is empty or absolute, or has ".." or a null byte, is a std::invalid_argument. A link
// is followed only as long as it stays inside. All else that goes wrong is a FileError.
namespace stepbox::host {

class FileError : public std::system_error {
 public:
  // Without a `reason`, the system's own words for `number` are used.
  FileError(int number, std::string_view path, const std::string& reason = "");

  const std::string& path() const { return path_; }
  const std::string& reason() const { return reason_; }

 private:
  std::string path_;
  std::string reason_;
};

// A regular file that is open, so that the caller can read it straight into memory of its own.
class FileReader {
 public:
  FileReader(const RootFolder& root, std::string_view path);

  // When it was opened.
  std::uint64_t size() const { return status_.size; }
  std::uint64_t space() const { return status_.space; }
  // Returns the count of bytes, which is less than the buffer's size if the file has shrunk.
  std::size_t read(std::span<char> buffer) const;

 private:
  std::string path_;
  sys::Fd file_;
  sys::FileStatus status_;
};

// Makes the parent folders. The file is replaced in one move, so that nobody sees half of it, a
// failure loses nothing, and a descriptor that the code has open cannot write over it.
// Returns where it is, with the links resolved.
// The file has the name `scratch`, in the same folder, until it is whole.
std::string replace_file(const RootFolder& root, std::string_view path, std::string_view content,
                         const std::string& scratch);

}  // namespace stepbox::host
