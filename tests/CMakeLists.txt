find_package(doctest REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_library(sparkinfer_test_main STATIC main.cpp)
target_link_libraries(sparkinfer_test_main PUBLIC doctest::doctest)
target_include_directories(sparkinfer_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

# sparkinfer_test(NAME SOURCES ... LINK ...) makes the doctest program test_NAME.
function(sparkinfer_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LINK")
  add_executable(test_${name} ${ARG_SOURCES})
  target_link_libraries(test_${name} PRIVATE sparkinfer_test_main ${ARG_LINK})
  target_compile_options(test_${name} PRIVATE -O1)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

foreach(part platform formats models text jinja constraint plan cpu conformance runtime drafters speculation chat api gpu
             hip vulkan split faults fuzz)
  add_subdirectory(${part})
endforeach()
