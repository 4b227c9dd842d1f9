#pragma once

#include "values/python.h"

namespace stepbox::worker {

// What pickle alone does not keep: the memory that values take, shared numbers, the order of sets.
PyMethodDef* pickle_functions();

}  // namespace stepbox::worker
