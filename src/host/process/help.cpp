#include "host/process/help.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "sys/file_status.h"
#include "sys/proc_files.h"

namespace stepbox::host {
namespace {

// The host may have rights that the code lacks, so the new description gives no more than the old.
sys::Fd open_again(const sys::Fd& file, int flags) {
  constexpr int kHarmless = O_APPEND | O_NONBLOCK | O_SYNC | O_DIRECT;
  const int held = ::fcntl(file.get(), F_GETFL);
  const auto status = sys::status_of(file);
  struct statfs system{};
  if (held < 0 || (held & O_PATH) != 0 || !status || !status->is_file()) return {};
  // What these give depends on who has opened them.
  if (::fstatfs(file.get(), &system) != 0 || system.f_type == PROC_SUPER_MAGIC ||
      system.f_type == SYSFS_MAGIC) {
    return {};
  }
  const int access = flags & O_ACCMODE;
  const bool may_read = (held & O_ACCMODE) != O_WRONLY || status->owner == ::geteuid();
  if (access != (held & O_ACCMODE) && !(access == O_RDONLY && may_read)) return {};
  // O_NONBLOCK: another program's lease on the file must not hold us.
  sys::Fd again(::open(sys::path_of_descriptor(file.get()).c_str(),
                       access | (flags & kHarmless) | O_NONBLOCK | O_CLOEXEC));
  if (again) ::fcntl(again.get(), F_SETFL, flags & kHarmless);
  return again;
}

sys::Fd open_entry_of(const sys::Process& worker, const std::string& leaf) {
  sys::Fd file(::open(sys::proc_path(worker.pid(), leaf).c_str(), O_RDONLY | O_CLOEXEC));
  // The pid was the worker's when the file was opened, if the worker is there still.
  return worker.ended() ? sys::Fd() : std::move(file);
}

}  // namespace

void give_help(const sys::Process& worker, const wire::Notice& notice, const sys::Packet& request) {
  const auto& [line, first, second, unused] = request.fds;
  const auto send_file = [&line = line](const sys::Fd& file) {
    if (file) sys::send_descriptors(line.get(), {file.get()});
  };
  const auto send_text = [&line = line](const std::string& text) {
    sys::send_packet(line.get(), std::as_bytes(std::span(text)), {});
  };
  if (!line) return;
  switch (notice.kind) {
    case wire::NoticeKind::kNeedsMemoryMap:
      return send_file(open_entry_of(worker, "maps"));
    case wire::NoticeKind::kNeedsDescriptorInfo:
      return send_file(open_entry_of(worker, "fdinfo/" + std::to_string(notice.detail)));
    case wire::NoticeKind::kNeedsPipeCopy:
      ::tee(first.get(), second.get(), INT32_MAX, SPLICE_F_NONBLOCK);
      return;
    case wire::NoticeKind::kNeedsDescriptorName:
      return send_text(sys::read_link(AT_FDCWD, sys::path_of_descriptor(first.get()).c_str()));
    case wire::NoticeKind::kNeedsNewDescription:
      return send_file(open_again(first, static_cast<int>(notice.detail)));
    case wire::NoticeKind::kNeedsThreadCount:
      if (const auto facts = sys::read_facts(worker.pid()); facts && !worker.ended()) {
        send_text(std::to_string(facts->threads));
      }
      return;
    default:
      return;
  }
}

}  // namespace stepbox::host
