option(SPARKINFER_CUDA "Build the CUDA module if nvcc is found" ON)
set(SPARKINFER_CUDA_TARGETS "90a;100a;120a;ptx" CACHE STRING
    "Device code to embed; ptx is the portable build for sm_80 and later")

if(NOT SPARKINFER_CUDA)
  return()
endif()
find_program(SPARKINFER_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin
             PATHS /usr/local/cuda ${PROJECT_SOURCE_DIR}/.venv/cuda)
if(NOT SPARKINFER_NVCC)
  message(STATUS "No nvcc: building without the CUDA module")
  return()
endif()

file(REAL_PATH ${SPARKINFER_NVCC} nvcc_path)
cmake_path(GET nvcc_path PARENT_PATH nvcc_folder)
find_path(SPARKINFER_CUDA_INCLUDE cuda.h REQUIRED
          HINTS ${nvcc_folder}/.. ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
          PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
execute_process(COMMAND ${SPARKINFER_NVCC} --list-gpu-arch OUTPUT_VARIABLE known_targets)

set(images "")
foreach(target IN LISTS SPARKINFER_CUDA_TARGETS)
  string(REGEX REPLACE "a$" "" family ${target})
  if(target STREQUAL "ptx")
    set(code -ptx -arch=compute_80)
  elseif(known_targets MATCHES "compute_${family}")
    set(code -cubin -gencode arch=compute_${target},code=sm_${target})
  else()
    message(STATUS "This nvcc lacks sm_${target}: such cards will run the portable build")
    continue()
  endif()
  set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels-${target})
  # The tests read the PTX that the image was assembled from.
  set(keep "")
  if(SPARKINFER_BUILD_TESTS AND target MATCHES "^1[02]0a$")
    file(MAKE_DIRECTORY ${image}-steps)
    set(keep --keep --keep-dir ${image}-steps)
    set_property(GLOBAL APPEND PROPERTY SPARKINFER_BLACKWELL_IMAGES ${image})
  endif()
  # Without contraction, equal expressions give equal bits in every kernel that inlines them.
  add_custom_command(OUTPUT ${image}
    COMMAND ${CMAKE_COMMAND} -DSTRICT=${SPARKINFER_WERROR}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/run_nvcc.cmake --
            ${SPARKINFER_NVCC} -std=c++20 -O3 -fmad=false ${code} -I${PROJECT_SOURCE_DIR}/backends
            $<$<BOOL:${SPARKINFER_WERROR}>:--Werror=all-warnings> -MD -MF ${image}.d -MT ${image}
            ${keep} ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -o ${image}
    DEPENDS kernels.cu run_nvcc.cmake DEPFILE ${image}.d
    COMMENT "Compiling CUDA kernels for ${target}"
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND images ${target})
endforeach()

sparkinfer_gpu_module(sparkinfer_cuda sparkinfer-cuda api.cpp driver.cpp)
target_include_directories(sparkinfer_cuda SYSTEM PRIVATE ${SPARKINFER_CUDA_INCLUDE})
include(../gpu/Images.cmake)
sparkinfer_embed_images(sparkinfer_cuda ${images})
