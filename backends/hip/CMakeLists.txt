option(SPARKINFER_HIP "Build the HIP module if a clang for AMD's targets is found" ON)
set(SPARKINFER_HIP_IMAGES "gfx950;gfx950_plain;gfx1201;gfx1201_plain" CACHE STRING
    "Device code to embed; a plain image has no matrix instructions")

if(NOT SPARKINFER_HIP OR NOT SPARKINFER_HIP_IMAGES)
  return()
endif()
foreach(name IN LISTS SPARKINFER_HIP_IMAGES)
  if(NOT name MATCHES "^(gfx950|gfx1201)(_plain)?$")
    message(FATAL_ERROR "SPARKINFER_HIP_IMAGES has ${name}, which is not one of "
                        "gfx950, gfx950_plain, gfx1201 and gfx1201_plain")
  endif()
endforeach()

include(Compiler.cmake)
if(NOT SPARKINFER_HIP_CLANG)
  message(STATUS "No clang with lld for gfx950 and gfx1201: building without the HIP module")
  return()
endif()

# Without contraction, equal expressions give equal bits in every kernel that inlines them. Loops
# with a break must unroll too, or the arrays that they index go to scratch memory.
set(kernel_flags -std=c++20 -O3 -ffp-contract=off -mllvm -unroll-max-upperbound=32
    -mllvm -sink-insts-to-avoid-spills)

foreach(name IN LISTS SPARKINFER_HIP_IMAGES)
  string(REGEX REPLACE "_plain$" "" target ${name})
  set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels-${name})
  set(compile ${SPARKINFER_HIP_CLANG} ${hip_flags} ${kernel_flags} --offload-arch=${target}
      -I${PROJECT_SOURCE_DIR}/backends $<$<BOOL:${SPARKINFER_WERROR}>:-Werror>
      $<$<NOT:$<STREQUAL:${name},${target}>>:-DSI_PLAIN_MATRICES>
      ${CMAKE_CURRENT_SOURCE_DIR}/kernels.hip)
  # clang ignores -MD for device code alone, so a run of the preprocessor lists the headers.
  add_custom_command(OUTPUT ${image}
    COMMAND ${compile} -E -o /dev/null
            -Xclang -dependency-file -Xclang ${image}.d -Xclang -MT -Xclang ${image}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${compile} -c -o ${image}
    DEPENDS kernels.hip DEPFILE ${image}.d
    COMMENT "Compiling HIP kernels for ${name}"
    COMMAND_EXPAND_LISTS VERBATIM)
endforeach()

sparkinfer_gpu_module(sparkinfer_hip sparkinfer-hip api.cpp card.cpp driver.cpp matrix_check.cpp)
include(../gpu/Images.cmake)
sparkinfer_embed_images(sparkinfer_hip ${SPARKINFER_HIP_IMAGES})
