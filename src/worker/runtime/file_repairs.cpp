#include "worker/runtime/file_repairs.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "sys/fd.h"
#include "sys/packets.h"
#include "wire/file_repair.h"

namespace stepbox::worker {
namespace {

using wire::FileRepair;

bool map_again(const FileRepair& repair, int fd, int sharing) {
  return ::mmap(reinterpret_cast<void*>(repair.address), repair.length,
                static_cast<int>(repair.protection), sharing | MAP_FIXED, fd,
                static_cast<off_t>(repair.offset)) != MAP_FAILED;
}

void repair_mapping(const FileRepair& repair) {
  if (repair.action == FileRepair::Action::kReopen) {
    const int access = (repair.protection & PROT_WRITE) != 0 ? O_RDWR : O_RDONLY;
    const sys::Fd file(::open(repair.path.data(), access | O_CLOEXEC));
    if (file && map_again(repair, file.get(), MAP_SHARED)) return;
  }
  if (repair.fd >= 0 && map_again(repair, repair.fd, MAP_PRIVATE)) return;
  ::mprotect(reinterpret_cast<void*>(repair.address), repair.length, PROT_READ);
}

void repair_descriptor(const FileRepair& repair) {
  sys::Fd other;
  if (repair.action == FileRepair::Action::kReopen) {
    const int flags = ::fcntl(repair.fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK | O_PATH);
    other.reset(::open(repair.path.data(), flags));
  }
  // The number stays taken, or the next file to be opened would get the stale writes. Reading,
  // writing and locking through an O_PATH descriptor fail with EBADF.
  if (!other) other.reset(::open("/dev/null", O_PATH));
  if (::dup3(other.get(), repair.fd, ::fcntl(repair.fd, F_GETFD) > 0 ? O_CLOEXEC : 0) < 0) {
    ::_exit(1);
  }
}

}  // namespace

void repair_files(int control) {
  std::byte filler[1];
  const sys::Packet packet = sys::receive_packet(control, filler, 1, MSG_DONTWAIT);
  if (packet.size <= 0) return;
  const sys::Fd& list = packet.fds[0];
  // To go on without the list would let stale state write.
  if (!list) ::_exit(1);
  FileRepair repair;
  for (off_t at = 0; ::pread(list.get(), &repair, sizeof repair, at) == sizeof repair;
       at += sizeof repair) {
    if (repair.length > 0) {
      repair_mapping(repair);
    } else if (repair.fd == AT_FDCWD) {
      [[maybe_unused]] const int result = ::chdir(repair.path.data());
    } else {
      repair_descriptor(repair);
    }
  }
}

}  // namespace stepbox::worker
