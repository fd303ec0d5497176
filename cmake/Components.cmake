# Build settings, and the function that declares one internal layer of the library.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

find_package(Threads REQUIRED)

# Contraction is off so that equal expressions give equal bits wherever they are inlined.
# The plan's C structs are built with their optional fields left out, which makes those zero and off.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    $<$<BOOL:${SPARKINFER_WERROR}>:-Werror>)

# sparkinfer_component(NAME SOURCES ... [LINK ...]) makes the static library sparkinfer_NAME.
function(sparkinfer_component name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LINK")
  add_library(sparkinfer_${name} STATIC ${ARG_SOURCES})
  # A component names headers from src/base, and from its own side: src or backends.
  cmake_path(RELATIVE_PATH CMAKE_CURRENT_SOURCE_DIR BASE_DIRECTORY ${PROJECT_SOURCE_DIR}
             OUTPUT_VARIABLE folder)
  target_include_directories(sparkinfer_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src/base)
  if(NOT folder STREQUAL "src/base")
    string(REGEX REPLACE "/.*" "" side ${folder})
    target_include_directories(sparkinfer_${name} PUBLIC ${PROJECT_SOURCE_DIR}/${side})
  endif()
  target_link_libraries(sparkinfer_${name} PUBLIC ${ARG_LINK})
endfunction()

# Reports that a GPU module, or one of its images, is left out for want of a tool.
function(sparkinfer_leave_out reason)
  if(SPARKINFER_REQUIRE_MODULES)
    message(SEND_ERROR "SPARKINFER_REQUIRE_MODULES is on, but ${reason}")
  else()
    message(STATUS "Going on, although ${reason}")
  endif()
endfunction()
