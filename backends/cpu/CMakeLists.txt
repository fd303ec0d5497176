sparkinfer_component(cpu
  SOURCES cpu_backend.cpp executor.cpp portable_kernels.cpp program.cpp sequence.cpp values.cpp
          steps/attention.cpp steps/cache_reader.cpp steps/delta_rule.cpp steps/experts.cpp
          steps/latent_attention.cpp steps/matmul.cpp steps/prepared_experts.cpp
          steps/product.cpp steps/router.cpp steps/rowwise.cpp steps/sample.cpp
          steps/chain.cpp steps/exchange.cpp steps/slab_product.cpp steps/step.cpp
  LINK sparkinfer_formats sparkinfer_platform)

# The vector kernels are compiled once per instruction set, and chosen at run time.
function(sparkinfer_cpu_kernel_set name)
  add_library(sparkinfer_cpu_${name} OBJECT
    simd/delta_rule.cpp simd/elementwise.cpp simd/multiply_codebooks.cpp
    simd/multiply_floats.cpp simd/multiply_q8.cpp simd/quantise.cpp simd/simd_kernels.cpp)
  target_link_libraries(sparkinfer_cpu_${name} PRIVATE sparkinfer_formats)
  target_compile_options(sparkinfer_cpu_${name} PRIVATE ${ARGN})
  target_sources(sparkinfer_cpu PRIVATE $<TARGET_OBJECTS:sparkinfer_cpu_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  sparkinfer_cpu_kernel_set(avx2 ${avx2})
  sparkinfer_cpu_kernel_set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512vnni)
  target_compile_definitions(sparkinfer_cpu PRIVATE SPARKINFER_X86_KERNELS)
endif()
