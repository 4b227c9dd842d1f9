#include "worker/step/saving.h"

#include <malloc.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>

#include "worker/guards/dynamic_code.h"
#include "worker/guards/own_code.h"
#include "worker/runtime/checkpoint/host_help.h"
#include "worker/runtime/checkpoint/machine.h"
#include "worker/runtime/checkpoint/threads.h"
#include "worker/runtime/stack_sampler.h"
#include "worker/step/compile.h"
#include "worker/step/session.h"

namespace stepbox::worker {
namespace {

PyObject* origin_of(PyObject* /*module*/, PyObject* code) {
  const guards::Origin* origin = PyCode_Check(code) ? guards::origin_of(code) : nullptr;
  if (origin == nullptr) Py_RETURN_NONE;
  const syntax::Source& source = *origin->source;
  return Py_BuildValue("(OOiii)n", source.text.get(), source.filename.get(), source.start,
                       source.flags, source.optimize, static_cast<Py_ssize_t>(origin->index));
}

PyObject* compile_own(PyObject* /*module*/, PyObject* arguments) {
  return py::entry_point([&] {
    PyObject* text = nullptr;
    PyObject* filename = nullptr;
    syntax::Source source;
    if (PyArg_ParseTuple(arguments, "OUiii", &text, &filename, &source.start, &source.flags,
                         &source.optimize) == 0) {
      throw py::Error();
    }
    source.text = py::Ref::borrow(text);
    source.filename = py::Ref::borrow(filename);
    const syntax::Quiet quiet;
    py::Ref codes = py::Ref::own(PyList_New(0));
    for (const py::Ref& code : guards::code_objects(guards::compile_dynamic(source))) {
      py::check(PyList_Append(codes.get(), code.get()));
    }
    return codes;
  });
}

PyObject* add_future_flags(PyObject* /*module*/, PyObject* arguments) {
  int flags = 0;
  if (PyArg_ParseTuple(arguments, "i", &flags) == 0) return nullptr;
  return PyLong_FromLong(keep_future_flags(flags));
}

PyObject* take_file(PyObject* /*module*/, PyObject* /*unused*/) {
  std::optional<sys::Fd> file = Session::current().channel->take_input();
  return PyLong_FromLong(file ? file->release() : -1);
}

PyObject* address_of(PyObject* /*module*/, PyObject* exporter) {
  Py_buffer view{};
  if (PyObject_GetBuffer(exporter, &view, PyBUF_FULL_RO) != 0) return nullptr;
  void* const address = view.buf;
  PyBuffer_Release(&view);
  return PyLong_FromVoidPtr(address);
}

PyObject* release_free_memory(PyObject* /*module*/, PyObject* /*unused*/) {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
  Py_RETURN_NONE;
}

// A process's only thread, asleep until another wakes it, never runs again. So this handler may
// answer the request in its place.
void answer_if_deadlocked(int /*signal*/, siginfo_t* /*info*/, void* context) {
  const int error = errno;
  if (machine::activity_of(*static_cast<ucontext_t*>(context)) == machine::Activity::kAsleep &&
      count_other_threads() == 0U) {
    const itimerval never{};
    ::setitimer(ITIMER_REAL, &never, nullptr);
    wire::Done done;
    done.failure = wire::Failure{.type = "ThreadsNeeded",
                                 .message = "it waits for a thread that this copy lacks"};
    Session::current().channel->send_done(std::move(done), nullptr);
    set_answered(true);
    for (;;) ::pause();
  }
  errno = error;
}

PyObject* watch_for_deadlock(PyObject* /*module*/, PyObject* is_on) {
  constexpr timeval kPeriod{0, 10'000};
  if (!Session::current().has_lost_threads) Py_RETURN_NONE;
  struct sigaction action{};
  action.sa_sigaction = answer_if_deadlocked;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  ::sigaction(SIGALRM, &action, nullptr);
  const itimerval timer = is_on == Py_True ? itimerval{kPeriod, kPeriod} : itimerval{};
  ::setitimer(ITIMER_REAL, &timer, nullptr);
  Py_RETURN_NONE;
}

}  // namespace

PyMethodDef* saving_functions() {
  static PyMethodDef functions[] = {
      {"origin_of", origin_of, METH_O, nullptr},
      {"compile_own", compile_own, METH_VARARGS, nullptr},
      {"add_future_flags", add_future_flags, METH_VARARGS, nullptr},
      {"take_file", take_file, METH_NOARGS, nullptr},
      {"address_of", address_of, METH_O, nullptr},
      {"release_free_memory", release_free_memory, METH_NOARGS, nullptr},
      {"watch_for_deadlock", watch_for_deadlock, METH_O, nullptr},
      {},
  };
  return functions;
}

}  // namespace stepbox::worker
