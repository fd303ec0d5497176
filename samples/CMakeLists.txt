if(NOT SPARKINFER_BUILD_PROGRAM OR NOT TARGET sparkinfer)
  return()
endif()

foreach(sample minimal tools)
  add_executable(sparkinfer_${sample} ${sample}.c)
  target_link_libraries(sparkinfer_${sample} PRIVATE sparkinfer)
  set_target_properties(sparkinfer_${sample} PROPERTIES OUTPUT_NAME ${sample} C_STANDARD 99)
endforeach()

find_package(CLI11 REQUIRED)
find_package(CURL 7.77 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)
# Debian describes its build of cpp-httplib to pkg-config, and others describe theirs to CMake.
pkg_check_modules(HTTPLIB QUIET IMPORTED_TARGET cpp-httplib)
if(HTTPLIB_FOUND)
  set(httplib PkgConfig::HTTPLIB)
else()
  find_package(httplib REQUIRED)
  set(httplib httplib::httplib)
endif()

add_executable(sparkinfer_cli
  cli/bench.cpp cli/chat.cpp cli/command_line.cpp cli/console.cpp cli/conversation.cpp
  cli/devices.cpp cli/files.cpp cli/info.cpp cli/interrupt.cpp cli/library.cpp cli/line_reader.cpp
  cli/logits.cpp cli/main.cpp cli/measure.cpp cli/messages.cpp cli/reply.cpp cli/request.cpp
  cli/run.cpp cli/suggestion.cpp cli/tokens.cpp cli/visible_text.cpp
  cli/hub/download.cpp cli/hub/http.cpp cli/hub/listing.cpp cli/hub/model_files.cpp
  cli/hub/names.cpp cli/hub/repository.cpp cli/hub/retry.cpp cli/hub/settings.cpp
  cli/hub/support_check.cpp
  cli/serve/access.cpp cli/serve/api_error.cpp cli/serve/chat_pool.cpp cli/serve/completions.cpp
  cli/serve/connection.cpp cli/serve/endpoints.cpp cli/serve/fields.cpp cli/serve/generation.cpp
  cli/serve/http_server.cpp cli/serve/response_writer.cpp cli/serve/responses.cpp
  cli/serve/serve.cpp cli/serve/task.cpp)
target_include_directories(sparkinfer_cli PRIVATE cli)
target_link_libraries(sparkinfer_cli PRIVATE sparkinfer CLI11::CLI11 CURL::libcurl
  nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::LIBEDIT Threads::Threads ${httplib})
# The program waits on the library, so it is compiled for a short build.
target_compile_options(sparkinfer_cli PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(sparkinfer_cli PROPERTIES OUTPUT_NAME sparkinfer)
