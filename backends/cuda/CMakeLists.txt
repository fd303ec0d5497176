option(SPARKINFER_CUDA "Build the CUDA module if nvcc is found" ON)
set(SPARKINFER_CUDA_TARGETS "80;89;90a;100f;120f;ptx" CACHE STRING
    "Device code to embed; ptx is the portable build for sm_80 and later")

if(NOT SPARKINFER_CUDA)
  return()
endif()
foreach(target IN LISTS SPARKINFER_CUDA_TARGETS)
  if(NOT target MATCHES "^(80|89|90a|100f|120f|ptx)$")
    message(FATAL_ERROR "SPARKINFER_CUDA_TARGETS has ${target}, which is not one of "
                        "80, 89, 90a, 100f, 120f and ptx")
  endif()
endforeach()
find_program(SPARKINFER_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin
             PATHS /usr/local/cuda ${PROJECT_SOURCE_DIR}/.venv/cuda)
if(NOT SPARKINFER_NVCC)
  sparkinfer_leave_out("the CUDA module cannot be built: there is no nvcc")
  return()
endif()

file(REAL_PATH ${SPARKINFER_NVCC} nvcc_path)
cmake_path(GET nvcc_path PARENT_PATH nvcc_folder)
find_path(SPARKINFER_CUDA_INCLUDE cuda.h REQUIRED
          HINTS ${nvcc_folder}/.. ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
          PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
execute_process(COMMAND ${SPARKINFER_NVCC} --help OUTPUT_VARIABLE nvcc_help)

# sparkinfer_compile_cuda(FILE SOURCE FLAG...) compiles one family into FILE of the current folder.
function(sparkinfer_compile_cuda file source)
  set(check ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run_nvcc.cmake)
  # Without contraction, equal expressions give equal bits in every kernel that inlines them.
  # -cubin and -ptx override -c, but ccache keeps the result only of a command that has it.
  add_custom_command(OUTPUT ${file}
    COMMAND ${CMAKE_COMMAND} -DSTRICT=${SPARKINFER_WERROR} -P ${check} --
            ${CMAKE_CUDA_COMPILER_LAUNCHER} ${SPARKINFER_NVCC} -std=c++20 -O3 -fmad=false ${ARGN}
            -I${PROJECT_SOURCE_DIR}/backends -I${PROJECT_SOURCE_DIR}/src/base $<$<BOOL:${SPARKINFER_WERROR}>:--Werror=all-warnings>
            -DSI_WAVE_HEADER="cuda/wave_cuda.cuh" -DSI_BLACKWELL_HEADER="cuda/blackwell.cuh"
            -MD -MF ${file}.d -c ${source} -o ${file}
    DEPENDS ${source} ${check} DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/${file}.d
    COMMENT "Compiling CUDA ${file}" COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

# Limits::has in gpu/launch.h expects these families of each target, beside the portable ones.
set(families_of_90a warpgroup_attention warpgroup_matmul warpgroup_panels)
set(families_of_100f tensor_panels_fp4)
set(families_of_120f warp_panels_fp4)
sparkinfer_portable_families(portable)

set(units "")
foreach(target IN LISTS SPARKINFER_CUDA_TARGETS)
  if(target STREQUAL "ptx")
    set(code -ptx -arch=compute_80)
  elseif(nvcc_help MATCHES "'compute_${target}'")
    set(code -cubin -gencode arch=compute_${target},code=sm_${target})
  else()
    sparkinfer_leave_out("this nvcc lacks sm_${target}, whose cards would run the portable build")
    continue()
  endif()
  set_property(GLOBAL APPEND PROPERTY SPARKINFER_CUDA_IMAGES ${target})
  set(own few_rows_matmul large_batch_products ${families_of_${target}})
  list(TRANSFORM own REPLACE ".+" ${CMAKE_CURRENT_SOURCE_DIR}/families/\\0.cu)
  foreach(source IN LISTS portable own)
    cmake_path(GET source STEM family)
    sparkinfer_compile_cuda(kernels-${target}_${family} ${source} ${code})
    list(APPEND units ${target}_${family})
  endforeach()
endforeach()

if(NOT units)
  sparkinfer_leave_out("the CUDA module cannot be built: it would have no image")
  return()
endif()

sparkinfer_gpu_module(sparkinfer_cuda sparkinfer-cuda api.cpp driver.cpp)
target_include_directories(sparkinfer_cuda SYSTEM PRIVATE ${SPARKINFER_CUDA_INCLUDE})
include(../gpu/Images.cmake)
sparkinfer_embed_images(sparkinfer_cuda ${units})
