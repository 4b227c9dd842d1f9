#include "worker/runtime/failed_calls.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>

#include "wire/failed_call.h"
#include "worker/cpython/frames.h"
#include "worker/runtime/state.h"

namespace stepbox::worker::failed_calls {
namespace {

constexpr std::array kErrorsOfRefusals{EPERM, EACCES,    EAGAIN,     EXDEV,         ENOSYS,
                                       EROFS, EAI_AGAIN, EAI_NONAME, EADDRNOTAVAIL, ENOBUFS};

using AbsolutePath = std::array<char, PATH_MAX>;

struct Record {
  const char* action;
  int error;
  StepboxInstruction instruction;
  std::array<AbsolutePath, 2> paths;
};

std::array<Record, 32> ring;
std::atomic<std::size_t> recorded;

// Done at once, since the code may change its folder or close `start`. Empty if it cannot be done.
void make_absolute(long start, std::string_view path, AbsolutePath& whole) {
  std::size_t size = 0;
  if (!path.starts_with('/')) {
    std::array<char, 40> link{"/proc/self/fd/"};
    std::to_chars(std::ranges::find(link, '\0'), &link.back(), start);
    size = start != AT_FDCWD ? ::readlink(link.data(), whole.data(), PATH_MAX)
                             : ::syscall(SYS_getcwd, whole.data(), PATH_MAX) - 1;
    if (size < PATH_MAX && !path.empty()) whole[size++] = '/';
  }
  const bool fits = size < PATH_MAX && size + path.size() < PATH_MAX;
  whole[fits ? size + path.copy(&whole[size], path.size()) : 0] = '\0';
}

// On any thread, without the GIL.
void record(const FailedCall* call, int error) {
  const bool may_be_hidden = error == ENOENT && state.hides_files;
  const bool may_be_refusal = may_be_hidden || std::ranges::count(kErrorsOfRefusals, error) > 0;
  if (call->action == nullptr || !may_be_refusal) return;
  Record& slot = ring[recorded++ % ring.size()];
  slot.action = call->action;
  slot.error = error;
  slot.instruction = stepbox_current_instruction();
  for (std::size_t i = 0; i < slot.paths.size(); ++i) {
    const auto [start, path] = call->files[i];
    slot.paths[i][0] = '\0';
    if (path != nullptr) make_absolute(start, path, slot.paths[i]);
  }
}

}  // namespace

void listen() {
  void* const listener = ::dlsym(RTLD_DEFAULT, "stepbox_failure_listener");
  if (listener != nullptr) *static_cast<FailureListener*>(listener) = record;
}

// Only if there are any: a write would make each forked worker copy the page.
void forget() {
  if (recorded != 0) recorded = 0;
}

PyObject* list(PyObject* /*module*/, PyObject* /*unused*/) {
  return py::entry_point([] {
    py::Ref calls = py::Ref::own(PyList_New(0));
    for (std::size_t end = recorded, back = 1; back <= std::min(end, ring.size()); ++back) {
      const Record& call = ring[(end - back) % ring.size()];
      const py::Ref item = py::Ref::own(
          Py_BuildValue("sini(yy)", call.action, call.error, call.instruction.code,
                        call.instruction.offset, call.paths[0].data(), call.paths[1].data()));
      py::check(PyList_Append(calls.get(), item.get()));
    }
    return calls;
  });
}

}  // namespace stepbox::worker::failed_calls
