#pragma once

#include "values/python.h"

// The latest libc calls of this request that failed as a refused call would, each with the Python
// instruction that made it. Advice on an exception rests on these.
namespace stepbox::worker::failed_calls {

// Does nothing where the shim is not loaded.
void listen();
void forget();
// _worker.failed_calls
PyObject* list(PyObject* module, PyObject* unused);

}  // namespace stepbox::worker::failed_calls
