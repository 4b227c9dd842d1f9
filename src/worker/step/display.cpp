#include "worker/step/display.h"

#include <unistd.h>

#include "worker/cpython/guest.h"
#include "worker/runtime/state.h"
#include "worker/step/session.h"

namespace stepbox::worker {
namespace {

py::Ref boolean(bool value) { return py::Ref::borrow(value ? Py_True : Py_False); }

// Only the main thread knows that the step cannot end meanwhile.
bool is_open(const Session& session) {
  return on_main_thread() && ::getpid() == state.process.pid &&
         session.channel->is_open_for_calls();
}

PyObject* can_display(PyObject* /*module*/, PyObject* /*unused*/) {
  return py::entry_point([] { return boolean(is_open(Session::current())); });
}

PyObject* send_display(PyObject* /*module*/, PyObject* arguments) {
  return py::entry_point([&] {
    const Session& session = Session::current();
    if (!is_open(session)) py::raise(PyExc_RuntimeError, "outputs can be sent only during a step");
    unsigned char action = 0;
    int is_last_value = 0;
    PyObject* id = nullptr;
    PyObject* text = nullptr;
    PyObject* small_png = nullptr;
    PyObject* forms = nullptr;
    if (PyArg_ParseTuple(arguments, "bSpSSO", &action, &id, &is_last_value, &text, &small_png,
                         &forms) == 0) {
      throw py::Error();
    }
    wire::Display message{.action = static_cast<wire::DisplayAction>(action),
                          .id = std::string(bytes_of(id)),
                          .is_last_value = is_last_value != 0,
                          .text_size = bytes_of(text).size(),
                          .small_png_size = bytes_of(small_png).size()};
    wire::Buffer body(bytes_of(text));
    body.append(bytes_of(small_png));
    for_each_item(py::Ref::borrow(forms), [&](PyObject* form) {
      PyObject* type = nullptr;
      PyObject* content = nullptr;
      if (PyArg_Parse(form, "(US)", &type, &content) == 0) throw py::Error();
      message.forms.push_back({py::utf8(type), bytes_of(content).size()});
      body.append(bytes_of(content));
    });
    if (body.size() > session.max_value_size()) return boolean(false);
    // Nothing more is printed until the host has noted the output's place in stdout.
    const wire::SharedBuffer shared = wire::share(std::move(body));
    session.await_reply([&] { return session.channel->send_display(message, shared); });
    return boolean(true);
  });
}

}  // namespace

PyMethodDef* display_functions() {
  static PyMethodDef functions[] = {
      {"can_display", can_display, METH_NOARGS, nullptr},
      {"send_display", send_display, METH_VARARGS, nullptr},
      {},
  };
  return functions;
}

}  // namespace stepbox::worker
