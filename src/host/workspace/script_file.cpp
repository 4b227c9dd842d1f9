#include "host/workspace/script_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <stdexcept>

#include "sys/fd.h"
#include "sys/file_content.h"

namespace stepbox::host {
namespace {

// Earlier code may have left a link or a FIFO under that name.
bool holds(const std::string& path, std::string_view source) {
  const sys::Fd file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  std::string found(source.size() + 1, '\0');
  return ::pread(file.get(), found.data(), found.size(), 0) == std::ssize(source) &&
         found.starts_with(source);
}

sys::Fd create(const std::string& path) {
  return sys::Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

}  // namespace

ScriptFile::ScriptFile(const std::string& folder, bool is_private, const std::string& name,
                       std::string_view source)
    : name_(name), source_(source), path_(folder + "/" + name) {
  sys::Fd file = create(path_);
  if (!file && errno == EEXIST) {
    if (holds(path_, source)) return;
    if (!is_private) {
      throw std::invalid_argument("the script would overwrite " + path_ +
                                  ". Move that file, or use another workspace");
    }
    ::unlink(path_.c_str());
    file = create(path_);
  }
  if (!file) sys::fail("write " + path_);
  if (!sys::write_at(file.get(), source, 0)) {
    const int error = errno;
    ::unlink(path_.c_str());
    errno = error;
    sys::fail("write " + path_);
  }
  removes_file_ = !is_private;
}

ScriptFile::~ScriptFile() {
  if (removes_file_) ::unlink(path_.c_str());
}

}  // namespace stepbox::host
