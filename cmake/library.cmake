# The library for C++ hosts, and all that `cmake --install` gives them. See docs/guides/cpp.md.

if(NOT TARGET _worker)
  include(cmake/worker.cmake)
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Beside the library, which finds it from there, so that an installation can be moved.
set(runtime_folder stepbox-${PROJECT_VERSION})
set(worker_package ${CMAKE_INSTALL_LIBDIR}/${runtime_folder}/stepbox)
set(cmake_package ${CMAKE_INSTALL_LIBDIR}/cmake/stepbox)

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cpp)
add_library(stepbox_api OBJECT ${api_sources})
target_compile_options(stepbox_api PRIVATE ${stepbox_warnings})
target_link_libraries(stepbox_api PUBLIC stepbox_host ${CMAKE_DL_LIBS})
target_compile_definitions(stepbox_api PRIVATE STEPBOX_BUILD_PYTHON="${Python_EXECUTABLE}"
                                               STEPBOX_RUNTIME_FOLDER="${runtime_folder}")

# Shared, so that the layers below stay out of a host's sight.
add_library(stepbox SHARED)
add_library(stepbox::stepbox ALIAS stepbox)
target_link_libraries(stepbox PRIVATE stepbox_api PUBLIC Threads::Threads)
target_compile_features(stepbox PUBLIC cxx_std_20)
target_include_directories(stepbox PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(stepbox PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_dependencies(stepbox _worker stepbox_keeper stepbox_shim)

if(STEPBOX_IN_PLACE)
  set_target_properties(stepbox stepbox_api PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

# Only so that compile_commands.json lists it for clang-tidy.
if(STEPBOX_TESTS)
  add_library(stepbox_example OBJECT EXCLUDE_FROM_ALL examples/cpp/agent_steps.cpp)
  target_link_libraries(stepbox_example PRIVATE stepbox)
endif()

install(TARGETS stepbox EXPORT stepbox)
install(DIRECTORY include/stepbox TYPE INCLUDE)

install(TARGETS _worker stepbox_keeper stepbox_shim DESTINATION ${worker_package})
install(DIRECTORY python/stepbox/ DESTINATION ${worker_package} FILES_MATCHING PATTERN *.py
        REGEX "/(__pycache__|_batch|_cli|_server|integrations)$" EXCLUDE)
# Byte-compiled now, because confined code cannot write the caches.
install(CODE "
  cmake_path(APPEND CMAKE_INSTALL_PREFIX \"${worker_package}\" OUTPUT_VARIABLE package)
  execute_process(COMMAND \"${Python_EXECUTABLE}\" -m compileall -q \"\$ENV{DESTDIR}\${package}\"
                  COMMAND_ERROR_IS_FATAL ANY)")

write_basic_package_version_file(stepbox-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT stepbox NAMESPACE stepbox:: FILE stepbox-targets.cmake DESTINATION ${cmake_package})
install(FILES cmake/stepbox-config.cmake ${PROJECT_BINARY_DIR}/stepbox-config-version.cmake
        DESTINATION ${cmake_package})
