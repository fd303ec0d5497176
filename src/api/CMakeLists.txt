add_library(sparkinfer SHARED
  boundary.cpp chat.cpp chat_state.cpp config.cpp context.cpp devices.cpp model.cpp request.cpp)
add_library(sparkinfer::sparkinfer ALIAS sparkinfer)

target_include_directories(sparkinfer PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(sparkinfer PRIVATE SPARKINFER_BUILDING)
target_link_libraries(sparkinfer PRIVATE sparkinfer_chat sparkinfer_chat_file sparkinfer_conformance)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(sparkinfer PRIVATE "LINKER:--version-script=${exports}")
# clang leaves a sanitizer's runtime to the program.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_link_options(sparkinfer PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(sparkinfer PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
