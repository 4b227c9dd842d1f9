#include "host/session/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <tuple>

#include "sys/file_content.h"

namespace stepbox::host {

InputFile::InputFile(std::string_view bytes) {
  sys::Fd file(sys::check(::memfd_create("stdin", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                          "make a file for the standard input"));
  if (!sys::write_at(file.get(), bytes, 0)) sys::fail("store the standard input");
  sys::check(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL),
             "seal the standard input");
  file_ = std::make_shared<const sys::Fd>(std::move(file));
}

InputFile::InputFile(int descriptor)
    : file_(std::make_shared<const sys::Fd>(
          sys::check(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "pass on the standard input"))),
      is_own_(false) {}

InputFile::~InputFile() {
  if (is_own_) std::ignore = ::ftruncate(file_->get(), 0);
}

}  // namespace stepbox::host
