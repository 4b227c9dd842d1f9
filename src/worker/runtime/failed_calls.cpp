#include "worker/runtime/failed_calls.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "sys/absolute_path.h"
#include "wire/failed_call.h"
#include "worker/cpython/frames.h"
#include "worker/runtime/state.h"

namespace stepbox::worker::failed_calls {
namespace {

using AbsolutePath = std::array<char, PATH_MAX>;

struct Record {
  const char* action;
  int error;
  StepboxInstruction instruction;
  std::array<AbsolutePath, 2> paths;
};

std::array<Record, 32> ring;
std::atomic<std::size_t> recorded;

// On any thread, without the GIL.
void record(const FailedCall* call, int error) {
  const bool may_be_hidden = error == ENOENT && state.hides_files;
  const bool may_be_refusal = may_be_hidden || is_error_of_refusals(error);
  if (call->action == nullptr || !may_be_refusal) return;
  Record& slot = ring[recorded++ % ring.size()];
  slot.action = call->action;
  slot.error = error;
  slot.instruction = stepbox_current_instruction();
  for (std::size_t i = 0; i < slot.paths.size(); ++i) {
    const auto [start, path] = call->files[i];
    // At once, since the code may change its folder or close `start`.
    const bool is_known = path != nullptr && make_path_absolute(static_cast<int>(start), path,
                                                                slot.paths[i].data(), PATH_MAX);
    if (!is_known) slot.paths[i][0] = '\0';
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
