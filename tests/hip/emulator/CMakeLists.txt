# The kernels of both AMD targets for the host, over a model of their instructions.
include(../../gpu/emulator/Emulator.cmake)
file(GLOB own CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/backends/hip/families/*.hip)
sparkinfer_emulated_kernels(amd_emulated_kernels emulated.cpp ${own})
target_include_directories(amd_emulated_kernels PRIVATE .)
target_compile_definitions(amd_emulated_kernels
  PRIVATE SI_WAVE_HEADER="hip/wave_amd.cuh" SI_AMD_INSTRUCTIONS="instructions_host.h")
