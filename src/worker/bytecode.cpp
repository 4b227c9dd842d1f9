#include "worker/bytecode.h"

#include <unistd.h>

#include <csignal>

#include "sys/fd.h"
#include "worker/cpython/guest.h"
#include "worker/runtime/state.h"
#include "worker/step/session.h"

namespace stepbox::worker {
namespace {

// Between requests nobody reads the channel, so only the main thread may be sure of a reader.
PyObject* report(PyObject* /*self*/, PyObject* path) {
  return py::entry_point([&] {
    const Session& session = Session::current();
    const bool can_send = state.is_confined && ::getpid() == state.process.pid &&
                          (on_main_thread() || session.channel->is_open_for_calls());
    if (can_send) {
      const wire::SharedBuffer body = wire::share(wire::Buffer(bytes_of(path)));
      const WithoutGil unlocked;
      session.channel->send_uncompiled(body);
    }
    return py::Ref::borrow(can_send ? Py_True : Py_False);
  });
}

[[noreturn]] void become_compiler(const confine::Plan& plan, const sys::Fd& orders) {
  try {
    std::signal(SIGCHLD, SIG_DFL);
    sys::check(::dup2(orders.get(), STDIN_FILENO), "take the orders");
    sys::close_descriptors(STDERR_FILENO + 1);
    PyOS_AfterFork_Child();
    const py::Ref compile_reported = guest_function("bytecode", "compile_reported");
    confine::confine_compiler(plan);
    compile_reported();
  } catch (const std::exception&) {
    ::_exit(1);
  }
  ::_exit(0);
}

}  // namespace

void report_uncompiled_files() {
  static PyMethodDef definition{"report", report, METH_O, nullptr};
  guest_function("bytecode", "report_misses")(py::Ref::own(PyCFunction_New(&definition, nullptr)));
}

void fork_compiler(const confine::Plan& plan, const sys::Fd& orders) {
  if (!orders) return;
  PyOS_BeforeFork();
  if (::fork() == 0) become_compiler(plan, orders);
  PyOS_AfterFork_Parent();
}

}  // namespace stepbox::worker
