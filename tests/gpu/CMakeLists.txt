# The CUDA module's executor and kernels over the emulator: use it with --modules build/emulator.
sparkinfer_gpu_module(sparkinfer_emulator sparkinfer-cuda emulator/driver.cpp emulator/fibres.cpp)
target_include_directories(sparkinfer_emulator PRIVATE emulator)
target_link_libraries(sparkinfer_emulator PRIVATE sparkinfer_formats)
target_compile_options(sparkinfer_emulator PRIVATE -O2 -fno-strict-aliasing -fcf-protection=none
  -fsanitize=alignment -fsanitize-undefined-trap-on-error
  $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mtls-dialect=gnu2>)
set_target_properties(sparkinfer_emulator PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
