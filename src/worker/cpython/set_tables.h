#pragma once

#include "values/python.h"

#include <string>
#include <string_view>

// A set iterates in the order of its table, which depends on all that was ever added or removed.
namespace stepbox::worker::cpython {

// Which hash lies where. Empty if adding the items to a new set gives that table anyway, or if the
// table is very large.
std::string describe_set_table(PyObject* set);

// Rearranges a set as described, by the same version of Python. Does nothing if it has other
// hashes, as it does when they come from addresses.
void arrange_set_table(PyObject* set, std::string_view description);

}  // namespace stepbox::worker::cpython
