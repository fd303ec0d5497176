# One program holds every target. Built for libFuzzer it searches; otherwise it replays inputs.
add_executable(fuzz calls.cpp chat_files.cpp harness.cpp models.cpp replies.cpp)
target_include_directories(fuzz PRIVATE ..)
target_compile_definitions(fuzz PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}/"
                                        DOCTEST_CONFIG_DISABLE)
target_compile_options(fuzz PRIVATE -O1)
target_link_libraries(fuzz PRIVATE sparkinfer sparkinfer_chat sparkinfer_chat_file
                                   doctest::doctest nlohmann_json::nlohmann_json)
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
else()
  target_sources(fuzz PRIVATE replay.cpp)
endif()
