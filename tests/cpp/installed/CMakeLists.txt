# A project of its own, which sees only what was installed. `make test-library` builds it.

cmake_minimum_required(VERSION 3.20)
project(stepbox_installed_tests LANGUAGES CXX)

find_package(stepbox REQUIRED)
include(../../../cmake/googletest.cmake)

# So that a warning in our headers is not hidden.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

add_subdirectory(../../../examples/cpp example)

add_executable(api_tests api_files_test.cpp api_session_test.cpp)
target_link_libraries(api_tests PRIVATE stepbox::stepbox GTest::gtest_main)
set_target_properties(api_tests PROPERTIES UNITY_BUILD ON)
