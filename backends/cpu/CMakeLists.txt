sparkinfer_component(cpu
  SOURCES cpu_backend.cpp interleave.cpp kernel_choice.cpp known_answers.cpp model.cpp
          portable_kernels.cpp program.cpp values.cpp
          steps/attention.cpp steps/cache_reader.cpp steps/delta_rule.cpp steps/experts.cpp
          steps/latent_attention.cpp steps/matmul.cpp steps/prepared_experts.cpp
          steps/product.cpp steps/router.cpp steps/rowwise.cpp steps/sample.cpp
          steps/chain.cpp steps/slab_product.cpp steps/step.cpp steps/convolution.cpp
          steps/state_space.cpp
  LINK sparkinfer_base)

# The vector kernels are compiled once per instruction set, and chosen at run time.
function(sparkinfer_cpu_kernel_set name)
  add_library(sparkinfer_cpu_${name} OBJECT
    simd/delta_rule.cpp simd/elementwise.cpp simd/multiply_codebooks.cpp
    simd/multiply_floats.cpp simd/multiply_grids.cpp simd/multiply_integers.cpp simd/panels.cpp
    simd/quantise.cpp simd/simd_kernels.cpp)
  target_link_libraries(sparkinfer_cpu_${name} PRIVATE sparkinfer_base)
  target_include_directories(sparkinfer_cpu_${name} PRIVATE ..)
  string(TOUPPER ${name} set)
  target_compile_definitions(sparkinfer_cpu_${name} PRIVATE SI_SET_${set})
  # They say themselves what to unroll and inline, so every optimised build gets the same code.
  target_compile_options(sparkinfer_cpu_${name} PRIVATE ${ARGN} $<$<NOT:$<CONFIG:Debug>>:-O2>)
  target_sources(sparkinfer_cpu PRIVATE $<TARGET_OBJECTS:sparkinfer_cpu_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  sparkinfer_cpu_kernel_set(avx2 ${avx2})
  sparkinfer_cpu_kernel_set(avx_vnni ${avx2} -mavxvnni)
  sparkinfer_cpu_kernel_set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512vnni)
  target_sources(sparkinfer_cpu_avx512 PRIVATE simd/amx.cpp)
  target_compile_definitions(sparkinfer_cpu PRIVATE SPARKINFER_X86_KERNELS)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  sparkinfer_cpu_kernel_set(neon -march=armv8.2-a+dotprod)
  target_compile_definitions(sparkinfer_cpu PRIVATE SPARKINFER_ARM_KERNELS)
endif()
