cmake_minimum_required(VERSION 3.20)
project(stepbox VERSION 0.1.1 LANGUAGES C CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "stepbox needs Linux. On Windows use WSL2; on macOS use a container.")
endif()

option(STEPBOX_PYTHON "Build the extension modules" ON)
option(STEPBOX_TESTS "Build the C++ tests" OFF)
option(STEPBOX_IN_PLACE "Put the built files into python/stepbox, for development" OFF)
option(STEPBOX_STATIC_RUNTIME "Link the C++ runtime into each file, for a portable wheel" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a compile goes into the standard headers, so a target's files are compiled as one unit.
# The names in its anonymous namespaces must therefore differ from file to file.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(stepbox_warnings -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # It takes the files of a batch for headers.
  list(APPEND stepbox_warnings $<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND stepbox_warnings -Wno-restrict)  # GCC 12 sees overlaps in std::string that are not there.
endif()
find_package(Threads REQUIRED)
if(STEPBOX_STATIC_RUNTIME)
  # Its symbols stay private, or they would replace those of the libraries that the code imports.
  add_link_options($<$<LINK_LANGUAGE:CXX>:-static-libstdc++> LINKER:--exclude-libs,ALL)
endif()

# One static library a folder. Its links are the only folders that it may depend on.
function(stepbox_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp src/${name}/*.c)
  add_library(stepbox_${name} STATIC ${sources})
  target_include_directories(stepbox_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_compile_options(stepbox_${name} PRIVATE ${stepbox_warnings})
  target_link_libraries(stepbox_${name} PUBLIC ${ARGN})
endfunction()

# Splits a large target into a unit for each of these folders, and one for its other files.
function(stepbox_split_units target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP rest)
  foreach(folder ${ARGN})
    file(GLOB_RECURSE members ${folder}/*.cpp)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties(${members} PROPERTIES UNITY_GROUP ${name})
  endforeach()
endfunction()

stepbox_layer(sys)
# The public headers are also the vocabulary of the layers below the API: limits, policy, report.
target_include_directories(stepbox_sys PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
stepbox_layer(wire stepbox_sys)
stepbox_layer(confine stepbox_sys)

stepbox_layer(host stepbox_wire stepbox_confine Threads::Threads)
stepbox_split_units(stepbox_host src/host/process src/host/session)
# Its time goes into system calls, so more optimisation would only lengthen each install.
target_compile_options(stepbox_confine PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(stepbox_keeper src/keeper/main.cpp src/keeper/suspension.cpp)
target_link_libraries(stepbox_keeper PRIVATE stepbox_wire)
set_target_properties(stepbox_keeper PROPERTIES OUTPUT_NAME _keeper)

# Preloaded into the template, and so into the code's child processes.
file(GLOB shim_sources CONFIGURE_DEPENDS src/shim/*.c)
add_library(stepbox_shim MODULE ${shim_sources})
target_include_directories(stepbox_shim PRIVATE src)
target_compile_options(stepbox_shim PRIVATE ${stepbox_warnings} -fno-sanitize=all)
# Binding a symbol late would take more stack than a thread has while it is being revived.
target_link_options(stepbox_shim PRIVATE -fno-sanitize=all LINKER:-z,now)
target_link_libraries(stepbox_shim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(stepbox_shim PROPERTIES OUTPUT_NAME _shim PREFIX "")

if(STEPBOX_PYTHON)
  include(cmake/python.cmake)
endif()

# The wheel of a development build is made in the same folder as its library.
if(STEPBOX_IN_PLACE OR NOT SKBUILD)
  include(cmake/library.cmake)
endif()

if(STEPBOX_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
