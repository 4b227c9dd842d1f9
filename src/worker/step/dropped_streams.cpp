#include "worker/step/dropped_streams.h"

#include "values/python.h"

#include <unistd.h>

#include <array>

namespace stepbox::worker {
namespace {

struct Layer {
  const char* type_name;
  // The attribute that holds the next layer down.
  const char* inner;
  PyTypeObject* type = nullptr;
  destructor plain_finalize = nullptr;
};

std::array layers{Layer{"TextIOWrapper", "buffer"}, Layer{"BufferedWriter", "raw"},
                  Layer{"FileIO", nullptr}};
bool is_kept_open = false;

// Only through the built-in classes, so that none of the code runs.
bool leads_to_output(py::Ref file) {
  for (const Layer& layer : layers) {
    if (!Py_IS_TYPE(file.get(), layer.type)) continue;
    if (layer.inner != nullptr) {
      file = file.attribute(layer.inner);
    } else if (file.attribute("closed").get() == Py_False) {
      const int descriptor = py::check(PyObject_AsFileDescriptor(file.get()));
      return descriptor == STDOUT_FILENO || descriptor == STDERR_FILENO;
    }
  }
  return false;
}

bool flush_if_output(PyObject* file) {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  bool is_output = false;
  try {
    is_output = leads_to_output(py::Ref::borrow(file));
    if (is_output) py::Ref::borrow(file).attribute("flush")();
  } catch (const py::Error&) {
    PyErr_Clear();  // It is detached or broken, which a finalizer passes over.
  }
  PyErr_Restore(type, value, traceback);
  return is_output;
}

template <std::size_t Index>
void watch_layer(const py::Ref& io) {
  Layer& layer = layers[Index];
  layer.type = reinterpret_cast<PyTypeObject*>(io.attribute(layer.type_name).release());
  layer.plain_finalize = std::exchange(layer.type->tp_finalize, [](PyObject* file) {
    if (!is_kept_open || !flush_if_output(file)) layers[Index].plain_finalize(file);
  });
}

}  // namespace

void keep_output_open() {
  const py::Ref io = py::import("_io");
  watch_layer<0>(io);
  watch_layer<1>(io);
  watch_layer<2>(io);
  is_kept_open = true;
}

void let_output_close() { is_kept_open = false; }

}  // namespace stepbox::worker
