# The kernels of both AMD targets for the host, over a model of their instructions.
sparkinfer_component(amd_emulator SOURCES emulated.cpp ../../gpu/emulator/fibres.cpp
  LINK sparkinfer_platform)
target_include_directories(sparkinfer_amd_emulator PUBLIC . PRIVATE ../../gpu/emulator)
target_compile_options(sparkinfer_amd_emulator PRIVATE -O2 -fno-strict-aliasing -fcf-protection=none
  -fsanitize=alignment -fsanitize-undefined-trap-on-error
  $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mtls-dialect=gnu2>)
