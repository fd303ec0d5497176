# Sets SPARKINFER_HIP_CLANG to the first clang that makes code objects for both targets, and
# hip_flags to the flags with which it needs no part of ROCm.

# ROCm 6 and 7 both load code objects of version 5.
set(hip_flags -x hip -nogpuinc -nogpulib --offload-device-only --no-gpu-bundle-output
    -mcode-object-version=5 -fuse-cuid=none)

# Sets `errors` to what the compiler said if it failed, and otherwise to nothing.
function(sparkinfer_try_hip_clang clang errors)
  set(probe ${CMAKE_CURRENT_BINARY_DIR}/probe)
  file(WRITE ${probe}.hip "__attribute__((global)) void probe() {}\n")
  set(${errors} "" PARENT_SCOPE)
  foreach(target gfx950 gfx1201)
    execute_process(COMMAND ${clang} ${hip_flags} --offload-arch=${target} -c ${probe}.hip -o ${probe}
                    RESULT_VARIABLE result OUTPUT_QUIET ERROR_VARIABLE said)
    if(NOT result EQUAL 0)
      set(${errors} "${said}(${result})" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

set(SPARKINFER_HIP_CLANG "" CACHE FILEPATH "The clang++ that compiles AMD's kernels")
if(SPARKINFER_HIP_CLANG)
  sparkinfer_try_hip_clang(${SPARKINFER_HIP_CLANG} errors)
  if(errors)
    message(FATAL_ERROR "SPARKINFER_HIP_CLANG, ${SPARKINFER_HIP_CLANG}, cannot compile and link "
                        "for gfx950 and gfx1201: ${errors}")
  endif()
  return()
endif()

# The version that the audit of the images runs on comes first.
set(candidates clang++-22)
if(DEFINED ENV{ROCM_PATH})
  list(APPEND candidates $ENV{ROCM_PATH}/llvm/bin/clang++)
endif()
# A distribution's ROCm keeps its clang wherever that distribution does.
find_program(hipconfig hipconfig NO_CACHE)
if(hipconfig)
  execute_process(COMMAND ${hipconfig} --hipclangpath OUTPUT_VARIABLE folder
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  list(APPEND candidates ${folder}/clang++)
endif()
foreach(candidate IN LISTS candidates ITEMS /opt/rocm/llvm/bin/clang++ amdclang++ clang++)
  unset(clang)
  find_program(clang ${candidate} NO_CACHE)
  if(clang)
    sparkinfer_try_hip_clang(${clang} errors)
    if(NOT errors)
      set_property(CACHE SPARKINFER_HIP_CLANG PROPERTY VALUE ${clang})
      break()
    endif()
  endif()
endforeach()
