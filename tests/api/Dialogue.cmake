# Compiles in the template of dialogue.h, so that a test's binary also runs on another machine.
function(sparkinfer_use_dialogue test)
  set(source ${PROJECT_SOURCE_DIR}/tests/chat_files/drops_thinking.jinja)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} template)
  file(CONFIGURE OUTPUT generated/drops_thinking.h @ONLY
    CONTENT "#pragma once\nconstexpr const char* kDropsThinking = R\"jinja(@template@)jinja\";\n")
  target_include_directories(test_${test} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()
