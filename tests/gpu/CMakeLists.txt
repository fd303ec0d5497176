# The CUDA module's executor and kernels over the emulator: use it with --modules build/emulator.
sparkinfer_gpu_module(sparkinfer_emulator sparkinfer-cuda emulator/driver.cpp emulator/fibres.cpp)
target_include_directories(sparkinfer_emulator PRIVATE emulator)
target_link_libraries(sparkinfer_emulator PRIVATE sparkinfer_formats)
target_compile_options(sparkinfer_emulator PRIVATE -O2 -fno-strict-aliasing -fcf-protection=none
  -fsanitize=alignment -fsanitize-undefined-trap-on-error
  $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mtls-dialect=gnu2>)
set_target_properties(sparkinfer_emulator PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)

sparkinfer_test(gpu_exact_gate_up SOURCES exact_gate_up_test.cpp LINK sparkinfer_conformance)
set(environment SPARKINFER_TEST_MODULE=$<TARGET_FILE:sparkinfer_emulator>
                SPARKINFER_TEST_EXACT_KERNEL=row_exact_gate_up)
set_tests_properties(gpu_exact_gate_up PROPERTIES ENVIRONMENT "${environment}")

# On the machine's own device. The shared handles name a stand-in module, which is not used here.
include(../api/Dialogue.cmake)
include(../runtime/TinyModels.cmake)
sparkinfer_test(gpu_replay SOURCES chat_state_test.cpp replay_test.cpp
  LINK sparkinfer sparkinfer_platform nlohmann_json::nlohmann_json Threads::Threads)
sparkinfer_use_tiny_models(gpu_replay)
add_dependencies(test_gpu_replay sparkinfer_emulator)
target_compile_definitions(test_gpu_replay PRIVATE STAND_IN_FOLDER=nullptr)
sparkinfer_use_dialogue(gpu_replay)
set_tests_properties(gpu_replay PROPERTIES
  ENVIRONMENT SPARKINFER_TEST_MODEL=${PROJECT_BINARY_DIR}/tests/tiny-models/qwen35moe.gguf
  SKIP_REGULAR_EXPRESSION "there is no CUDA device")

# Only a device shows races, and these models have kernels that the hybrid one lacks.
foreach(model laguna kimi-k3)
  add_test(NAME gpu_replay_${model} COMMAND test_gpu_replay --test-case=replays*,contexts*,prompts*)
  set_tests_properties(gpu_replay_${model} PROPERTIES FIXTURES_REQUIRED tiny_models
    ENVIRONMENT SPARKINFER_TEST_MODEL=${PROJECT_BINARY_DIR}/tests/tiny-models/${model}.gguf
    SKIP_REGULAR_EXPRESSION "there is no CUDA device" FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endforeach()

# Runs the test case that starts with `case` under the emulator, on a smaller hybrid model.
function(sparkinfer_emulated_test case layers top_k steps)
  set(model ${CMAKE_CURRENT_BINARY_DIR}/${case}.gguf)
  set(sizes layers=${layers} heads=2 kv_heads=1 k_heads=1 v_heads=1 experts=4 top_k=${top_k})
  list(TRANSFORM sizes PREPEND --set=)
  add_test(NAME write_${case}_model
    COMMAND ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/tools/synth_gguf.py tiny-qwen35moe
            ${model} ${sizes})
  set_tests_properties(write_${case}_model PROPERTIES FIXTURES_SETUP ${case}_model)
  add_test(NAME emulated_${case} COMMAND test_gpu_replay --test-case=${case}*)
  set(environment SPARKINFER_TEST_MODULES=$<TARGET_FILE_DIR:sparkinfer_emulator>
                  SPARKINFER_TEST_MODEL=${model} SPARKINFER_TEST_STEPS=${steps})
  set_tests_properties(emulated_${case} PROPERTIES FIXTURES_REQUIRED ${case}_model
    ENVIRONMENT "${environment}" FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endfunction()

# 2,000 emulated steps are affordable for one layer only. The fourth is the first with attention.
sparkinfer_emulated_test(replays 1 1 1)
sparkinfer_emulated_test(contexts 4 2 3)
sparkinfer_emulated_test(cancelling 4 2 1)
sparkinfer_emulated_test(copies 4 2 4)

get_property(images GLOBAL PROPERTY SPARKINFER_BLACKWELL_IMAGES)
foreach(image IN LISTS images)
  string(REGEX MATCH "[0-9]+a$" target ${image})
  add_test(NAME fp4_opcodes_${target}
    COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_fp4_opcodes.py ${target}
            ${image} ${image}-steps/kernels.ptx)
endforeach()
