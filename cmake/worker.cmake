# The extension module that turns an interpreter into a template. Every kind of host needs it.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

include(cmake/supported_python.cmake)

stepbox_layer(values stepbox_wire Python::Module)

file(GLOB_RECURSE worker_sources CONFIGURE_DEPENDS src/worker/*.cpp src/worker/*.c)
Python_add_library(_worker MODULE WITH_SOABI ${worker_sources})
stepbox_split_units(_worker src/worker/runtime src/worker/step)
target_compile_options(_worker PRIVATE ${stepbox_warnings})
target_link_libraries(_worker PRIVATE stepbox_values stepbox_confine Threads::Threads)
# Otherwise each fork would look the symbols up again, and copy pages to note them.
target_link_options(_worker PRIVATE -Wl,-z,now)
