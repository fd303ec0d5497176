# Random-weight models, which a CTest fixture writes for the tests that ask for them.

function(sparkinfer_use_tiny_models test)
  set(folder ${PROJECT_BINARY_DIR}/tests/tiny-models)
  if(NOT TARGET sparkinfer_tiny_models)
    file(MAKE_DIRECTORY ${folder})
    add_library(sparkinfer_tiny_models INTERFACE)
    target_compile_definitions(sparkinfer_tiny_models INTERFACE TINY_MODELS="${folder}/")
    foreach(model llama qwen3moe qwen35 qwen35moe llama-F32 llama-F16 laguna kimi-k3)
      string(REPLACE "-F" ";--type;F" arguments ${model})
      list(POP_FRONT arguments preset)
      add_test(NAME write_tiny_${model}
        COMMAND ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/tools/synth_gguf.py tiny-${preset}
                ${folder}/${model}.gguf --seed 1 ${arguments})
      set_tests_properties(write_tiny_${model} PROPERTIES FIXTURES_SETUP tiny_models)
    endforeach()
  endif()
  target_link_libraries(test_${test} PRIVATE sparkinfer_tiny_models)
  set_tests_properties(${test} PROPERTIES FIXTURES_REQUIRED tiny_models)
endfunction()
