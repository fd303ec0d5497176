include(../runtime/TinyModels.cmake)

sparkinfer_test(speculation SOURCES drafts_test.cpp same_text_test.cpp width_test.cpp
  LINK sparkinfer_runtime)
sparkinfer_use_tiny_models(speculation)

# The tool's arguments are the rest.
function(sparkinfer_speculation_model name tool)
  add_test(NAME write_tiny_${name}
    COMMAND ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/tools/${tool}.py ${ARGN}
            ${PROJECT_BINARY_DIR}/tests/tiny-models/${name}.gguf)
  set_tests_properties(write_tiny_${name} PROPERTIES FIXTURES_SETUP speculation_models)
endfunction()

sparkinfer_speculation_model(qwen35moe-mtp synth_gguf --set=mtp=1 tiny-qwen35moe)
# Small enough for the emulator.
set(least layers=1 heads=2 kv_heads=1 k_heads=1 v_heads=1 ff=256)
list(TRANSFORM least PREPEND --set=)
sparkinfer_speculation_model(least-mtp synth_gguf --set=mtp=1 ${least} tiny-qwen35)
sparkinfer_speculation_model(least-dspark synth_drafter ${least} --draft=layers=1
  "--draft=taps=[0,1]" dspark tiny-qwen35)
sparkinfer_speculation_model(sidecar synth_drafter mtp tiny-qwen35)
sparkinfer_speculation_model(dflash synth_drafter dflash tiny-qwen35)
sparkinfer_speculation_model(dspark synth_drafter dspark tiny-qwen35)
sparkinfer_speculation_model(laguna-dflash synth_drafter laguna tiny-laguna)

add_test(NAME emulated_speculation COMMAND test_speculation --test-case=briefly*)
set_tests_properties(emulated_speculation PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 "
  ENVIRONMENT SPARKINFER_TEST_MODULES=${PROJECT_BINARY_DIR}/emulator)
set_tests_properties(speculation emulated_speculation PROPERTIES
  FIXTURES_REQUIRED "tiny_models;speculation_models")

add_executable(bench_rounds bench_rounds.cpp)
target_link_libraries(bench_rounds PRIVATE sparkinfer_runtime)
