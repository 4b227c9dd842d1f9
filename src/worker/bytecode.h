#pragma once

#include "values/python.h"

#include "confine/confine.h"
#include "sys/fd.h"

// The engine's half of _guest/bytecode.py.
namespace stepbox::worker {

// In the template: from now on, its workers tell the host of each file that they had to compile.
void report_uncompiled_files();

// In the template. `orders` is the read end of the pipe that names the files to compile.
void fork_compiler(const confine::Plan& plan, const sys::Fd& orders);

}  // namespace stepbox::worker
