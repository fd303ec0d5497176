include(Dialogue.cmake)

add_library(stand_in_module MODULE stand_in_module.cpp)
target_link_libraries(stand_in_module PRIVATE sparkinfer_cpu)
set_target_properties(stand_in_module PROPERTIES
  OUTPUT_NAME sparkinfer-cuda LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand-in)

add_library(header_is_c99 OBJECT header_is_c99.c)
target_link_libraries(header_is_c99 PRIVATE sparkinfer)
target_compile_options(header_is_c99 PRIVATE -pedantic-errors)
set_target_properties(header_is_c99 PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

sparkinfer_test(api
  SOURCES chat_test.cpp context_test.cpp conversation_test.cpp
          layout_test.cpp model_test.cpp request_test.cpp threads_test.cpp wrapper_test.cpp
  LINK sparkinfer sparkinfer_platform header_is_c99 nlohmann_json::nlohmann_json Threads::Threads)
sparkinfer_use_tiny_models(api)
add_dependencies(test_api stand_in_module)
target_compile_definitions(test_api PRIVATE STAND_IN_FOLDER="$<TARGET_FILE_DIR:stand_in_module>"
                                            SOURCE_FOLDER="${PROJECT_SOURCE_DIR}/")

add_executable(exit_mid_stream exit_mid_stream.c)
target_link_libraries(exit_mid_stream PRIVATE sparkinfer)
add_dependencies(exit_mid_stream model_qwen35)
foreach(way exit return free-at-exit)
  add_test(NAME mid_stream_${way} COMMAND exit_mid_stream ${tiny_models}/qwen35.gguf ${way})
  set_tests_properties(mid_stream_${way} PROPERTIES TIMEOUT 60)
endforeach()

sparkinfer_test(chat_state SOURCES chat_state_test.cpp
  LINK sparkinfer sparkinfer_platform nlohmann_json::nlohmann_json)
sparkinfer_use_tiny_models(chat_state)
add_dependencies(test_chat_state stand_in_module)
target_compile_definitions(test_chat_state PRIVATE STAND_IN_FOLDER="$<TARGET_FILE_DIR:stand_in_module>")
sparkinfer_use_dialogue(chat_state)

add_test(NAME exported_symbols
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:sparkinfer>
          -DEXPECTED=${CMAKE_CURRENT_SOURCE_DIR}/exported_symbols.txt
          -P ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.cmake)

# For tests/e2e/test_abi.py, where abidiff reads the entry points' types.
target_compile_options(sparkinfer PRIVATE -g)

# For tests/e2e/test_guest.py.
add_executable(test_host host.c)
target_include_directories(test_host PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(test_host PRIVATE _GNU_SOURCE)
target_link_libraries(test_host PRIVATE m Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(test_host PROPERTIES ENABLE_EXPORTS ON)
