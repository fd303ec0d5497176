# The CPU backend and the conformance suite alone, which need no packaged library built for Arm.
cmake_minimum_required(VERSION 3.22)
project(sparkinfer_arm_test LANGUAGES CXX)

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
set(root ${PROJECT_SOURCE_DIR})
include(${root}/cmake/Components.cmake)

add_subdirectory(${root}/src/base base)
add_subdirectory(${root}/src/exec exec)
add_subdirectory(${root}/src/plan plan EXCLUDE_FROM_ALL)
add_subdirectory(${root}/backends/cpu cpu)
add_subdirectory(${root}/src/conformance conformance)

add_executable(test_cpu_arm ${root}/tests/main.cpp arm_test.cpp ../products_test.cpp)
target_include_directories(test_cpu_arm PRIVATE ${root}/tests)
target_link_libraries(test_cpu_arm PRIVATE sparkinfer_conformance)
target_link_options(test_cpu_arm PRIVATE -static)
# Off x86 doctest would include <signal.h>, whose macros have the names si_status and si_value.
target_compile_options(test_cpu_arm PRIVATE "-DDOCTEST_BREAK_INTO_DEBUGGER()=__builtin_trap()")
