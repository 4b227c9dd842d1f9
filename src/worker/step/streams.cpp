#include "worker/step/streams.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "worker/cpython/guest.h"
#include "worker/runtime/descriptors.h"
#include "worker/step/dropped_streams.h"
#include "worker/step/printing.h"

namespace stepbox::worker {
namespace {

struct Stream {
  const char* name;
  const char* original;
  // Only compared, so that a file which the code drops is still closed.
  const PyObject* last_seen = nullptr;
};

std::array streams{Stream{"stdout", "__stdout__"}, Stream{"stderr", "__stderr__"}};

bool is_builtin(PyObject* stream) {
  return std::string_view(Py_TYPE(stream)->tp_name).starts_with("_io.");
}

bool holds_text_back(PyObject* stream) {
  static PyObject* const name = PyUnicode_InternFromString("write_through");
  PyObject* passes_on = is_builtin(stream) ? PyObject_GetAttr(stream, name) : nullptr;
  if (passes_on == nullptr) PyErr_Clear();
  Py_XDECREF(passes_on);
  return passes_on == Py_False;
}

// A class of the code's own, such as a tee, may pass its text on.
bool swallows_output(PyObject* stream) {
  if (!is_builtin(stream)) return stream == Py_None;
  const int fd = PyObject_AsFileDescriptor(stream);
  PyErr_Clear();
  return fd != STDOUT_FILENO && fd != STDERR_FILENO;
}

void put_in_place(sys::Fd file) {
  if (file.get() == STDIN_FILENO) {
    ::fcntl(file.release(), F_SETFD, 0);
  } else {
    ::dup2(file.get(), STDIN_FILENO);
  }
}

// Closed, or detached from its buffer. False for a class of the code's own.
bool is_unusable(PyObject* stream) {
  static PyObject* const name = PyUnicode_InternFromString("closed");
  if (!is_builtin(stream)) return false;
  PyObject* closed = PyObject_GetAttr(stream, name);
  if (closed == nullptr) PyErr_Clear();
  Py_XDECREF(closed);
  return closed != Py_False;
}

}  // namespace

void install_streams() {
  install_printing();
  keep_output_open();
  guest_function("step.streams", "install")();
}

std::vector<std::string> settle_streams() {
  std::vector<std::string> warnings;
  if (reopen_standard_descriptors()) {
    warnings.emplace_back(
        "The step closed the descriptor of stdout or stderr. It has been opened again for later "
        "steps.");
  }
  for (auto& [name, original, last_seen] : streams) {
    const py::Ref stream = py::Ref::borrow(PySys_GetObject(name));
    const bool is_new = std::exchange(last_seen, stream.get()) != stream.get();
    if (stream && is_unusable(stream.get())) {
      guest_function("step.streams", "reopen")(py::text(name));
      warnings.push_back(std::string("The step left sys.") + name +
                         " closed. It has been opened again for later steps.");
      continue;
    }
    if (!stream) continue;
    if (stream.get() == PySys_GetObject(original) && !holds_text_back(stream.get())) continue;
    Py_XDECREF(PyObject_CallMethod(stream.get(), "flush", nullptr));
    PyErr_Clear();
    if (is_new && swallows_output(stream.get())) {
      warnings.push_back(std::string("sys.") + name +
                         " is still redirected, so what later steps write to it will not be "
                         "shown. Undo that with sys." +
                         name + " = sys." + original + ".");
    }
  }
  return warnings;
}

void attach_input(sys::Fd file) {
  if (!file) {
    errno = EMFILE;
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, "<stdin>");
    throw py::Error();
  }
  // First, since dropping a stream that an earlier step put there may close the descriptor.
  const py::Ref original = py::Ref::borrow(PySys_GetObject("__stdin__"));
  if (PySys_GetObject("stdin") != original.get()) {
    py::check(PySys_SetObject("stdin", original.get()));
  }
  put_in_place(std::move(file));
  if (!original || is_unusable(original.get())) guest_function("step.streams", "open_input")();
}

void detach_input() {
  ::close(STDIN_FILENO);
  put_in_place(sys::Fd(::open("/dev/null", O_RDONLY)));
  guest_function("step.streams", "drop_unread_input")();
}

}  // namespace stepbox::worker
