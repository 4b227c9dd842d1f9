#pragma once

// All that a C++ host needs. docs/guides/cpp.md is the manual.

#include "stepbox/pool.h"
#include "stepbox/session.h"
#include "stepbox/tool.h"
#include "stepbox/value.h"
