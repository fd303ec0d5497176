# HIP's headers: those that scripts/deps unpacks, and an installed ROCm's.
file(GLOB version_headers ${PROJECT_SOURCE_DIR}/.venv/hip/*/hip/hip_version.h
     /opt/rocm/include/hip/hip_version.h)
foreach(header IN LISTS version_headers)
  file(STRINGS ${header} line REGEX "define HIP_VERSION_MAJOR")
  string(REGEX MATCH "[0-9]+" version "${line}")
  string(REPLACE /hip/hip_version.h "" folder ${header})
  if(version GREATER_EQUAL 6 AND NOT TARGET test_hip_abi_${version})
    sparkinfer_test(hip_abi_${version} SOURCES abi_test.cpp)
    target_include_directories(test_hip_abi_${version} PRIVATE ${PROJECT_SOURCE_DIR}/backends
      ${PROJECT_SOURCE_DIR}/src/base)
    target_include_directories(test_hip_abi_${version} SYSTEM PRIVATE ${folder})
    target_compile_definitions(test_hip_abi_${version}
      PRIVATE __HIP_PLATFORM_AMD__ __HIP_DISABLE_CPP_FUNCTIONS__)
  endif()
endforeach()
foreach(version 6 7)
  if(NOT TARGET test_hip_abi_${version})
    sparkinfer_skipped_test(hip_abi_${version} "there are no headers of ROCm ${version}")
  endif()
endforeach()

if(NOT TARGET sparkinfer_hip)
  sparkinfer_skipped_test(hip "this build has no HIP module")
  set_tests_properties(hip PROPERTIES LABELS slow)
  return()
endif()
add_subdirectory(emulator)

# A stand-in for AMD's runtime: use it with LD_LIBRARY_PATH=build-test/hip-stand-in.
add_library(sparkinfer_hip_stand_in SHARED stand_in/code_object.cpp stand_in/devices.cpp
            stand_in/kernels.cpp stand_in/machine.cpp stand_in/memory.cpp)
target_include_directories(sparkinfer_hip_stand_in PUBLIC .. ${PROJECT_SOURCE_DIR}/backends
      ${PROJECT_SOURCE_DIR}/src/base)
target_link_libraries(sparkinfer_hip_stand_in
  PRIVATE amd_emulated_kernels sparkinfer_hip_images nlohmann_json::nlohmann_json)
sparkinfer_embed_zstd(sparkinfer_hip_stand_in)
set_target_properties(sparkinfer_hip_stand_in PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/hip-stand-in)

if("gfx1201" IN_LIST SPARKINFER_HIP_IMAGES)
  sparkinfer_test(hip_failures SOURCES failures_test.cpp LINK sparkinfer sparkinfer_hip_stand_in)
  add_dependencies(test_hip_failures sparkinfer_hip)
  sparkinfer_model(one-layer synth_gguf --type=Q8_0 --set=layers=1 --set=embd=64 --set=ff=64
    --set=heads=1 --set=kv_heads=1 tiny-llama)
  sparkinfer_use_tiny_models(hip_failures one-layer)
  target_compile_definitions(test_hip_failures PRIVATE STAND_IN_FOLDER=nullptr)
  set(settings CARDS=gfx1036,gfx1201 PROCESSORS=1 MEBIBYTES=1024)
  list(TRANSFORM settings PREPEND SPARKINFER_TEST_HIP_)
  set_tests_properties(hip_failures PROPERTIES ENVIRONMENT "${settings}" LABELS slow)

  sparkinfer_test_run(hip_exact_gate_up gpu_exact_gate_up)
  set(environment LD_LIBRARY_PATH=$<TARGET_FILE_DIR:sparkinfer_hip_stand_in>
                  SPARKINFER_TEST_HIP_CARDS=gfx1201
                  SPARKINFER_TEST_MODULE=$<TARGET_FILE:sparkinfer_hip>
                  SPARKINFER_TEST_EXACT_KERNEL=rotated_exact_gate_up)
  set_tests_properties(hip_exact_gate_up PROPERTIES ENVIRONMENT "${environment}" LABELS slow)
endif()

add_executable(hip_kernel_list kernel_list.cpp)
target_link_libraries(hip_kernel_list PRIVATE sparkinfer_gpu nlohmann_json::nlohmann_json)
foreach(name IN LISTS SPARKINFER_HIP_IMAGES)
  add_test(NAME hip_audit_${name}
    COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/audit_images.py
            ${PROJECT_BINARY_DIR}/backends/hip ${name} --list $<TARGET_FILE:hip_kernel_list>)
  set_tests_properties(hip_audit_${name} PROPERTIES LABELS images)
endforeach()
