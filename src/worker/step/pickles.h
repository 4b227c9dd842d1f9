#pragma once

#include "values/python.h"

namespace stepbox::worker {

// What keeps a loaded session from taking many times the memory of the saved one.
PyMethodDef* pickle_functions();

}  // namespace stepbox::worker
