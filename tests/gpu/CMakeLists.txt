# The sanitizers cannot follow the emulator's fibres from stack to stack.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()

# The CUDA module's executor and kernels over the emulator: use it with --modules build-test/emulator.
include(emulator/Emulator.cmake)
set(own ${PROJECT_SOURCE_DIR}/backends/cuda/families)
sparkinfer_emulated_kernels(cuda_emulated_kernels ${own}/few_rows_matmul.cu
  ${own}/large_batch_products.cu ${own}/tensor_panels_fp4.cu ${own}/warp_panels_fp4.cu)
target_compile_definitions(cuda_emulated_kernels
  PRIVATE SI_WAVE_HEADER="wave_host.h" SI_BLACKWELL_HEADER="blackwell_host.h")
sparkinfer_gpu_module(sparkinfer_emulator sparkinfer-cuda emulator/driver.cpp)
target_link_libraries(sparkinfer_emulator PRIVATE cuda_emulated_kernels)
set_target_properties(sparkinfer_emulator PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)

# A stand-in for NVIDIA's driver: use it with LD_LIBRARY_PATH=build-test/cuda-stand-in.
if(TARGET sparkinfer_cuda)
  add_library(sparkinfer_cuda_stand_in SHARED stand_in.cpp)
  target_include_directories(sparkinfer_cuda_stand_in SYSTEM PRIVATE ${SPARKINFER_CUDA_INCLUDE})
  target_link_libraries(sparkinfer_cuda_stand_in PRIVATE cuda_emulated_kernels)
  set_target_properties(sparkinfer_cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda-stand-in)
endif()

sparkinfer_test(gpu_exact_gate_up SOURCES exact_gate_up_test.cpp LINK sparkinfer_conformance)
set(environment SPARKINFER_TEST_MODULE=$<TARGET_FILE:sparkinfer_emulator>
                SPARKINFER_TEST_EXACT_KERNEL=row_exact_gate_up)
set_tests_properties(gpu_exact_gate_up PROPERTIES ENVIRONMENT "${environment}" LABELS slow)

# On the machine's own device. The shared handles name a stand-in module, which is not used here.
include(../api/Dialogue.cmake)
sparkinfer_test(gpu_replay SOURCES chat_state_test.cpp replay_test.cpp
  LINK sparkinfer sparkinfer_platform nlohmann_json::nlohmann_json Threads::Threads
  ARGUMENTS --test-case-exclude=cancelling*,decode*)
sparkinfer_use_tiny_models(gpu_replay)
target_compile_definitions(test_gpu_replay PRIVATE STAND_IN_FOLDER=nullptr)
sparkinfer_use_dialogue(gpu_replay)
set_tests_properties(gpu_replay PROPERTIES LABELS gpu
  ENVIRONMENT SPARKINFER_TEST_MODEL=${tiny_models}/qwen35moe.gguf)

# Prefill rounds differently from decode, which can flip an expert and so change all later rows.
# This model uses every expert, so that only a fault sets the two apart.
sparkinfer_model(all-experts synth_gguf --set=experts=16 --set=top_k=16 tiny-qwen35moe)
add_dependencies(test_gpu_replay model_all-experts)
sparkinfer_test_run(gpu_replay_after_prefill gpu_replay --test-case=decode*)
set_tests_properties(gpu_replay_after_prefill PROPERTIES LABELS gpu
  ENVIRONMENT SPARKINFER_TEST_MODEL=${tiny_models}/all-experts.gguf)

# Only a device shows races, and these models have kernels that the hybrid one lacks.
foreach(model laguna kimi-k3)
  sparkinfer_test_run(gpu_replay_${model} gpu_replay --test-case=replays*,contexts*,prompts*)
  set_tests_properties(gpu_replay_${model} PROPERTIES LABELS gpu
    ENVIRONMENT SPARKINFER_TEST_MODEL=${tiny_models}/${model}.gguf)
endforeach()

# 2,000 emulated steps are affordable for one layer only. The fourth is the first with attention.
set(small heads=2 kv_heads=1 k_heads=1 v_heads=1 experts=4)
list(TRANSFORM small PREPEND --set=)
sparkinfer_model(hybrid-1 synth_gguf ${small} --set=layers=1 --set=top_k=1 tiny-qwen35moe)
sparkinfer_model(hybrid-4 synth_gguf ${small} --set=layers=4 --set=top_k=2 tiny-qwen35moe)
add_dependencies(test_gpu_replay model_hybrid-1 model_hybrid-4)

# Runs the test case that starts with `case` under the emulator.
function(sparkinfer_emulated_test case model steps)
  sparkinfer_test_run(emulated_${case} gpu_replay --test-case=${case}*)
  set(environment SPARKINFER_TEST_MODULES=$<TARGET_FILE_DIR:sparkinfer_emulator>
                  SPARKINFER_TEST_MODEL=${tiny_models}/${model}.gguf SPARKINFER_TEST_STEPS=${steps})
  set_tests_properties(emulated_${case} PROPERTIES ENVIRONMENT "${environment}" LABELS slow)
endfunction()

sparkinfer_emulated_test(replays hybrid-1 1)
sparkinfer_emulated_test(contexts hybrid-4 3)
sparkinfer_emulated_test(cancelling hybrid-4 1)
sparkinfer_emulated_test(copies hybrid-4 4)
set_tests_properties(emulated_replays PROPERTIES COST 100)

# Blackwell's FP4 kernels have run on no card, so their PTX is read instead.
set(fp4_family_of_100a tensor_panels_fp4)
set(fp4_family_of_120a warp_panels_fp4)
get_property(images GLOBAL PROPERTY SPARKINFER_CUDA_IMAGES)
foreach(target IN LISTS images)
  if(NOT target STREQUAL "ptx")
    add_test(NAME cubin_imports_${target}
      COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_imports.py
              ${PROJECT_BINARY_DIR}/backends/cuda ${target})
    set_tests_properties(cubin_imports_${target} PROPERTIES LABELS images)
  endif()
  if(fp4_family_of_${target})
    set(family ${fp4_family_of_${target}})
    sparkinfer_compile_cuda(${family}.ptx ${own}/${family}.cu -ptx -arch=compute_${target})
    add_custom_target(fp4_ptx_${target} ALL DEPENDS ${family}.ptx)
    add_test(NAME fp4_opcodes_${target}
      COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_fp4_opcodes.py ${target}
              ${PROJECT_BINARY_DIR}/backends/cuda/kernels-${target}_${family} ${family}.ptx)
    set_tests_properties(fp4_opcodes_${target} PROPERTIES LABELS images)
  endif()
endforeach()
