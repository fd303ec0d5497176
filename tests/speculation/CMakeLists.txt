sparkinfer_model(qwen35moe-mtp synth_gguf --set=mtp=1 tiny-qwen35moe)
# Small enough for the emulator.
set(least layers=1 heads=2 kv_heads=1 k_heads=1 v_heads=1 ff=256)
list(TRANSFORM least PREPEND --set=)
sparkinfer_model(least-mtp synth_gguf --set=mtp=1 ${least} tiny-qwen35)
sparkinfer_model(least-dspark synth_drafter ${least} --draft=layers=1 "--draft=taps=[0,1]"
  dspark tiny-qwen35)
sparkinfer_model(sidecar synth_drafter mtp tiny-qwen35)
sparkinfer_model(dflash synth_drafter dflash tiny-qwen35)
sparkinfer_model(dspark synth_drafter dspark tiny-qwen35)
sparkinfer_model(laguna-dflash synth_drafter laguna tiny-laguna)
set(speculation_models qwen35moe-mtp least-mtp least-dspark sidecar dflash dspark laguna-dflash)
set(speculation_models ${speculation_models} PARENT_SCOPE)

sparkinfer_test(speculation SOURCES drafts_test.cpp same_text_test.cpp width_test.cpp
  LINK sparkinfer_runtime)
sparkinfer_use_tiny_models(speculation ${speculation_models})

sparkinfer_test_run(emulated_speculation speculation --test-case=briefly*)
set_tests_properties(emulated_speculation PROPERTIES LABELS slow
  ENVIRONMENT SPARKINFER_TEST_MODULES=${PROJECT_BINARY_DIR}/emulator)

add_executable(bench_rounds bench_rounds.cpp)
target_link_libraries(bench_rounds PRIVATE sparkinfer_runtime)
