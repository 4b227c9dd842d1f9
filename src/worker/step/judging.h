#pragma once

#include "values/python.h"

namespace stepbox::worker {

// holds_items(container, items): whether a list holds those very objects, or a dict has them as its
// keys and then its values. The judge asks this of every shared container at every call.
PyObject* holds_items(PyObject* module, PyObject* arguments);

}  // namespace stepbox::worker
