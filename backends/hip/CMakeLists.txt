option(SPARKINFER_HIP "Build the HIP module if a clang for AMD's targets is found" ON)
set(SPARKINFER_HIP_IMAGES "gfx950;gfx950_plain;gfx1200;gfx1200_plain;gfx1201;gfx1201_plain"
    CACHE STRING "Device code to embed; a plain image has no matrix instructions")

if(NOT SPARKINFER_HIP OR NOT SPARKINFER_HIP_IMAGES)
  return()
endif()
foreach(name IN LISTS SPARKINFER_HIP_IMAGES)
  if(NOT name MATCHES "^(gfx950|gfx1200|gfx1201)(_plain)?$")
    message(FATAL_ERROR "SPARKINFER_HIP_IMAGES has ${name}, which is not one of "
                        "gfx950, gfx1200 and gfx1201, with or without _plain")
  endif()
endforeach()

include(Compiler.cmake)
if(NOT SPARKINFER_HIP_CLANG)
  sparkinfer_leave_out("the HIP module cannot be built: no clang with lld knows gfx950 and gfx1201")
  return()
endif()

# Without contraction, equal expressions give equal bits in every kernel that inlines them. Long loops
# and those with a break must unroll too, or the arrays that they index go to scratch memory.
set(kernel_flags -std=c++20 -O3 -ffp-contract=off -mllvm -unroll-max-upperbound=32
    -mllvm -pragma-unroll-threshold=65536
    -mllvm -sink-insts-to-avoid-spills -I${PROJECT_SOURCE_DIR}/backends -I${PROJECT_SOURCE_DIR}/src/base
    $<$<BOOL:${SPARKINFER_WERROR}>:-Werror> -DSI_WAVE_HEADER="hip/wave_amd.cuh"
    -DSI_AMD_INSTRUCTIONS="hip/instructions.cuh" -include hip/language.cuh)

# Limits::has in gpu/launch.h expects these families of each image, beside the portable ones.
set(families_of_gfx950 check_matrices scaled_experts)
foreach(target gfx1200 gfx1201)
  set(families_of_${target} check_matrices rotated_gate_up)
  set(families_of_${target}_plain rotated_gate_up)
endforeach()
sparkinfer_portable_families(portable)

set(units "")
foreach(name IN LISTS SPARKINFER_HIP_IMAGES)
  string(REGEX REPLACE "_plain$" "" target ${name})
  set(own ${families_of_${name}})
  list(TRANSFORM own REPLACE ".+" ${CMAKE_CURRENT_SOURCE_DIR}/families/\\0.hip)
  foreach(source IN LISTS portable own)
    cmake_path(GET source STEM family)
    set(file kernels-${name}_${family})
    set(compile ${SPARKINFER_HIP_CLANG} ${hip_flags} ${kernel_flags} --offload-arch=${target}
        $<$<NOT:$<STREQUAL:${name},${target}>>:-DSI_PLAIN_MATRICES> ${source})
    # clang ignores -MD for device code alone, so a run of the preprocessor lists the headers.
    add_custom_command(OUTPUT ${file}
      COMMAND ${compile} -E -o /dev/null -Xclang -dependency-file -Xclang ${file}.d
              -Xclang -MT -Xclang ${file}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${compile} -c -o ${file}
      DEPENDS ${source} DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/${file}.d
      COMMENT "Compiling HIP ${file}" COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND units ${name}_${family})
  endforeach()
endforeach()

sparkinfer_gpu_module(sparkinfer_hip sparkinfer-hip api.cpp card.cpp driver.cpp matrix_check.cpp)
include(../gpu/Images.cmake)
sparkinfer_embed_images(sparkinfer_hip ${units})
