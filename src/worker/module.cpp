// stepbox._worker: the extension module that the template's interpreter loads.

#include "values/python.h"

#include "worker/runtime/failed_calls.h"
#include "worker/runtime/state.h"
#include "worker/step/display.h"
#include "worker/step/judging.h"
#include "worker/step/pickles.h"
#include "worker/step/printing.h"
#include "worker/step/saving.h"
#include "worker/step/script.h"
#include "worker/step/tools.h"
#include "worker/template.h"

namespace {

PyObject* serve(PyObject* /*module*/, PyObject* /*unused*/) {
  stepbox::worker::serve_as_template();
}

PyObject* memory_limit(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyLong_FromUnsignedLongLong(stepbox::worker::state.limits.memory.value_or(0));
}

PyMethodDef functions[] = {
    {"memory_limit", memory_limit, METH_NOARGS, nullptr},
    {"failed_calls", stepbox::worker::failed_calls::list, METH_NOARGS, nullptr},
    {"holds_items", stepbox::worker::holds_items, METH_VARARGS, nullptr},
    {"serve", serve, METH_NOARGS, nullptr},
    {"is_script", stepbox::worker::is_script, METH_NOARGS, nullptr},
    {"adopt_stream", stepbox::worker::adopt_stream, METH_O, nullptr},
    {},
};

PyModuleDef definition{PyModuleDef_HEAD_INIT, "stepbox._worker", nullptr, -1, functions};

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): CPython dictates the name.
PyMODINIT_FUNC PyInit__worker() {
  return stepbox::py::entry_point([] {
    auto module = stepbox::py::Ref::own(PyModule_Create(&definition));
    stepbox::py::check(PyModule_AddFunctions(module.get(), stepbox::worker::tool_functions()));
    stepbox::py::check(PyModule_AddFunctions(module.get(), stepbox::worker::display_functions()));
    stepbox::py::check(PyModule_AddFunctions(module.get(), stepbox::worker::saving_functions()));
    stepbox::py::check(PyModule_AddFunctions(module.get(), stepbox::worker::pickle_functions()));
    return module;
  });
}
