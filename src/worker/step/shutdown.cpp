#include "worker/step/shutdown.h"

#include <algorithm>
#include <string_view>

#include "worker/cpython/observers.h"
#include "worker/guards/state.h"

namespace stepbox::worker {
namespace {

PyObject* freeze = nullptr;
PyObject* list_objects = nullptr;
PyObject* count_exit_handlers = nullptr;
// The script's own objects are then no longer listed.
bool is_frozen_again = false;
PyCFunction plain_freeze = nullptr;

bool is_true(const py::Ref& value) { return py::check(PyObject_IsTrue(value.get())) != 0; }

bool has_type(PyObject* object, std::initializer_list<std::string_view> names) {
  return PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_IMMUTABLETYPE) != 0 &&
         std::ranges::count(names, Py_TYPE(object)->tp_name) > 0;
}

// `abc` gives each class in its caches a callback of this name, which only tidies them.
bool has_callback(PyObject* reference) {
  PyObject* callback = reinterpret_cast<PyWeakReference*>(reference)->wr_callback;
  return callback != nullptr &&
         !(PyCFunction_Check(callback) &&
           std::string_view(reinterpret_cast<PyCFunctionObject*>(callback)->m_ml->ml_name) ==
               "_destroy");
}

bool acts_at_its_end(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  if (type->tp_finalize == nullptr && type->tp_del == nullptr) {
    return PyWeakref_Check(object) && has_callback(object);
  }
  const py::Ref owned = py::Ref::borrow(object);
  if (PyGen_CheckExact(object)) {
    // A generator expression has no `finally`.
    return owned.attribute("gi_frame").get() != Py_None &&
           py::utf8(owned.attribute("gi_code").attribute("co_name").get()) != "<genexpr>";
  }
  if (has_type(object, {"_io.TextIOWrapper", "_io.BufferedWriter", "_io.BufferedRandom"})) {
    return !is_true(owned.attribute("closed")) && is_true(owned.attribute("writable")());
  }
  return !has_type(object, {"_io.FileIO", "_io.BufferedReader", "_io.BytesIO", "_io.StringIO"});
}

// The last flush of another kind of stream may run code, or fail.
bool has_own_streams() {
  return PySys_GetObject("stdout") != PySys_GetObject("__stdout__") ||
         PySys_GetObject("stderr") != PySys_GetObject("__stderr__");
}

}  // namespace

void Shutdown::install() {
  const py::Ref gc = py::import("gc");
  freeze = gc.attribute("freeze").release();
  list_objects = gc.attribute("get_objects").release();
  count_exit_handlers = py::import("atexit").attribute("_ncallbacks").release();
  plain_freeze = guards::wrap_builtin<PyObject*(PyObject*, PyObject*)>(
      py::Ref::borrow(freeze), METH_NOARGS, [](PyObject* module, PyObject* unused) {
        is_frozen_again = true;
        return plain_freeze(module, unused);
      });
}

Shutdown::Shutdown() {
  count_modules();
  py::Ref::own(PyObject_CallNoArgs(freeze));
  is_frozen_again = false;
}

bool Shutdown::would_be_noticed() const {
  if (is_frozen_again || stepbox_is_observed() != 0 || has_own_streams() ||
      PyDict_Size(PyImport_GetModuleDict()) != modules_) {
    return true;
  }
  try {
    if (is_true(py::Ref::own(PyObject_CallNoArgs(count_exit_handlers)))) return true;
    const py::Ref objects = py::Ref::own(PyObject_CallNoArgs(list_objects));
    PyObject** items = PySequence_Fast_ITEMS(objects.get());
    return std::any_of(items, items + PyList_GET_SIZE(objects.get()), acts_at_its_end);
  } catch (const py::Error&) {
    PyErr_Clear();
    return true;
  }
}

}  // namespace stepbox::worker
