#pragma once

#include "values/python.h"

namespace stepbox::worker {

// A function of the worker's Python half, stepbox._guest. Keep it if it is needed on every step.
inline py::Ref guest_function(const std::string& module, const char* name) {
  return py::import(("stepbox._guest." + module).c_str()).attribute(name);
}

// Releases the GIL for its lifetime.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { PyEval_RestoreThread(thread_); }

 private:
  PyThreadState* thread_;
};

inline py::Ref path_object(const std::string& path) {
  return py::Ref::own(
      PyUnicode_DecodeFSDefaultAndSize(path.data(), static_cast<Py_ssize_t>(path.size())));
}

template <class Visit>
void for_each_item(const py::Ref& iterable, Visit visit) {
  const py::Ref items = py::Ref::own(PySequence_Tuple(iterable.get()));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i)
    visit(PyTuple_GET_ITEM(items.get(), i));
}

// Empty for null, and for all that is no str.
inline std::string text_of(PyObject* object) {
  return object != nullptr && PyUnicode_Check(object) ? py::utf8(object) : "";
}

inline std::string_view bytes_of(PyObject* bytes) {
  char* data = nullptr;
  Py_ssize_t size = 0;
  py::check(PyBytes_AsStringAndSize(bytes, &data, &size));
  return {data, static_cast<std::size_t>(size)};
}

}  // namespace stepbox::worker
