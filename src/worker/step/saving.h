#pragma once

#include "values/python.h"

namespace stepbox::worker {

// What stepbox._guest.saving needs of the engine.
PyMethodDef* saving_functions();

}  // namespace stepbox::worker
