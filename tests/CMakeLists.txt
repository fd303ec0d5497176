find_package(doctest REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_library(sparkinfer_test_main STATIC main.cpp)
target_link_libraries(sparkinfer_test_main PUBLIC doctest::doctest)
target_include_directories(sparkinfer_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

# sparkinfer_test_run(NAME PROGRAM [ARGUMENT...]) has CTest run test_PROGRAM as the test NAME.
function(sparkinfer_test_run name program)
  add_test(NAME ${name} COMMAND test_${program} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

# sparkinfer_test(NAME SOURCES ... LINK ... [ARGUMENTS ...]) makes the doctest program test_NAME,
# and the test NAME that runs it. A test's label, if it has one, is `slow`, which keeps it out of
# the quick tier, or a job of tests/runner/jobs.py.
function(sparkinfer_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LINK;ARGUMENTS")
  add_executable(test_${name} ${ARG_SOURCES})
  target_link_libraries(test_${name} PRIVATE sparkinfer_test_main ${ARG_LINK})
  target_compile_options(test_${name} PRIVATE -O1)
  sparkinfer_test_run(${name} ${name} ${ARG_ARGUMENTS})
endfunction()

# Stands in for a test whose tools are missing, so that it is not forgotten.
function(sparkinfer_skipped_test name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "^skipped: ")
endfunction()

include(Models.cmake)

foreach(part platform formats models text jinja constraint plan cpu conformance runtime drafters
             speculation chat api gpu hip vulkan split faults fuzz)
  add_subdirectory(${part})
endforeach()
