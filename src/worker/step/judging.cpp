#include "worker/step/judging.h"

#include <algorithm>
#include <span>

namespace stepbox::worker {
namespace {

std::span<PyObject*> items_of_list(PyObject* list) {
  return {PySequence_Fast_ITEMS(list), static_cast<std::size_t>(PyList_GET_SIZE(list))};
}

bool dict_holds(PyObject* dict, std::span<PyObject*> items) {
  const auto size = static_cast<std::size_t>(PyDict_GET_SIZE(dict));
  if (items.size() != 2 * size) return false;
  Py_ssize_t position = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (std::size_t i = 0; PyDict_Next(dict, &position, &key, &value) != 0; ++i) {
    if (key != items[i] || value != items[size + i]) return false;
  }
  return true;
}

}  // namespace

PyObject* holds_items(PyObject* /*module*/, PyObject* arguments) {
  PyObject* container = nullptr;
  PyObject* list = nullptr;
  if (PyArg_ParseTuple(arguments, "OO!", &container, &PyList_Type, &list) == 0) return nullptr;
  const std::span items = items_of_list(list);
  const bool holds = PyList_Check(container)
                         ? std::ranges::equal(items_of_list(container), items)
                         : PyDict_Check(container) && dict_holds(container, items);
  return PyBool_FromLong(holds ? 1 : 0);
}

}  // namespace stepbox::worker
