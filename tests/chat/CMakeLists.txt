sparkinfer_test(chat
  SOURCES argument_types_test.cpp event_queue_test.cpp prompt_test.cpp reply_parser_test.cpp
          reply_test.cpp reply_text_test.cpp
  LINK sparkinfer_chat nlohmann_json::nlohmann_json ARGUMENTS "--subcase-exclude=published templates")
target_compile_definitions(test_chat PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}/")
sparkinfer_test_run(chat_published chat --source-file=*/reply_test.cpp "--subcase=published templates")
