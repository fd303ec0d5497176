sparkinfer_test(chat
  SOURCES argument_types_test.cpp event_queue_test.cpp family_forms_test.cpp fitted_prompt_test.cpp
          literal_forms_test.cpp message_forms_test.cpp open_message_test.cpp prompt_test.cpp
          reply_parser_test.cpp reply_test.cpp reply_text_test.cpp
  LINK sparkinfer_chat nlohmann_json::nlohmann_json ARGUMENTS "--subcase-exclude=published templates")
target_compile_definitions(test_chat PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}/")
sparkinfer_test_run(chat_published chat --source-file=*/reply_test.cpp,*/open_message_test.cpp,*_forms_test.cpp "--subcase=published templates")

add_executable(bench_chat_text bench_chat_text.cpp)
target_include_directories(bench_chat_text PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(bench_chat_text PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}/")
target_link_libraries(bench_chat_text PRIVATE sparkinfer_chat)
