include(${PROJECT_SOURCE_DIR}/cmake/googletest.cmake)

# The parts of the host that need no worker. The rest is tested from Python, and is slow to build.
set(parts loop/background.cpp loop/supervisor.cpp loop/suspension.cpp process/step_machine.cpp
  session/capture.cpp session/explain.cpp session/history.cpp session/text.cpp
  network/address.cpp network/host_list.cpp network/resolved_names.cpp)
list(TRANSFORM parts PREPEND ${PROJECT_SOURCE_DIR}/src/host/)
file(GLOB workspace_parts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/host/workspace/*.cpp)
set(api_parts decode.cpp encode.cpp printing.cpp value.cpp)
list(TRANSFORM api_parts PREPEND ${PROJECT_SOURCE_DIR}/src/api/)
add_library(stepbox_host_words STATIC ${parts} ${workspace_parts} ${api_parts})
target_include_directories(stepbox_host_words PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(stepbox_host_words PUBLIC stepbox_wire Threads::Threads)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(stepbox_tests ${tests})
target_link_libraries(stepbox_tests PRIVATE stepbox_host_words stepbox_confine GTest::gtest_main)
add_test(NAME engine COMMAND stepbox_tests)

# Not a test of `make test`: it is for other machines and C libraries, and ASan tracks threads itself.
set(thread_parts shim/calls.c shim/threads.c worker/runtime/checkpoint/thread_layout.cpp
    worker/runtime/checkpoint/threads.cpp)
list(TRANSFORM thread_parts PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_executable(keep_threads EXCLUDE_FROM_ALL keep_threads.cpp ${thread_parts})
set_target_properties(keep_threads PROPERTIES ENABLE_EXPORTS ON)
target_link_options(keep_threads PRIVATE LINKER:-z,now)
target_link_libraries(keep_threads PRIVATE stepbox_sys Threads::Threads ${CMAKE_DL_LIBS})

# The tests of the installed library, linked to the objects: for TSan, and for clang-tidy.
file(GLOB api_tests CONFIGURE_DEPENDS installed/*_test.cpp)
add_executable(api_tests EXCLUDE_FROM_ALL ${api_tests})
target_link_libraries(api_tests PRIVATE stepbox_api GTest::gtest_main)

# Only for clang-tidy: its test compiles it.
add_library(fault_injector OBJECT EXCLUDE_FROM_ALL ../rollback/model/faults.c)

add_subdirectory(../fuzz fuzz)
