sparkinfer_test(cpu
  SOURCES backend_test.cpp definitions_test.cpp interleave_test.cpp kernel_sets_test.cpp
          mxfp8_test.cpp products_test.cpp
  LINK sparkinfer_conformance)

foreach(set avx2 avx_vnni avx512 neon)
  if(TARGET sparkinfer_cpu_${set})
    add_test(NAME cpu_${set}_stays_inside
      COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DSET=${set}
              "-DOBJECTS=$<TARGET_OBJECTS:sparkinfer_cpu_${set}>"
              -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
  endif()
endforeach()

add_executable(cpu_kernel_bench kernel_bench.cpp)
target_include_directories(cpu_kernel_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(cpu_kernel_bench PRIVATE sparkinfer_conformance)

if(NOT TARGET sparkinfer_cpu_avx512)
  return()
endif()

# The sets that this machine may lack.
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx2\"); }" HOST_HAS_AVX2)
find_path(SIMDE_FOLDER simde/x86/avx512.h)
if(HOST_HAS_AVX2 AND SIMDE_FOLDER)
  add_subdirectory(emulated)
else()
  sparkinfer_skipped_test(cpu_emulated "emulating AVX-512 needs AVX2 and SIMDe")
endif()

# Never built: it gives clang-tidy the file's flags.
add_library(cpu_arm_flags OBJECT EXCLUDE_FROM_ALL arm/arm_test.cpp)
target_link_libraries(cpu_arm_flags PRIVATE sparkinfer_test_main sparkinfer_conformance)

find_program(ARM_CXX aarch64-linux-gnu-g++)
find_program(ARM_EMULATOR qemu-aarch64)
if(ARM_CXX AND ARM_EMULATOR)
  set(arm ${CMAKE_CURRENT_BINARY_DIR}/arm)
  add_test(NAME cpu_arm_build
    COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/arm ${arm}
            --build-generator ${CMAKE_GENERATOR} --build-noclean --build-options
            -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
            -DCMAKE_CXX_COMPILER=${ARM_CXX} -DCMAKE_CXX_FLAGS=-O1
            -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}
            -DSPARKINFER_WERROR=${SPARKINFER_WERROR})
  # Cortex-A76 has dot products, and Cortex-A72 has not.
  add_test(NAME cpu_arm
    COMMAND ${ARM_EMULATOR} -cpu cortex-a76 ${arm}/bin/test_cpu_arm "--test-case-exclude=older:*")
  add_test(NAME cpu_arm_older
    COMMAND ${ARM_EMULATOR} -cpu cortex-a72 ${arm}/bin/test_cpu_arm "--test-case=older:*")
  set_tests_properties(cpu_arm_build PROPERTIES FIXTURES_SETUP arm COST 1000)
  set_tests_properties(cpu_arm cpu_arm_older PROPERTIES FIXTURES_REQUIRED arm)
  set_tests_properties(cpu_arm_build cpu_arm_older PROPERTIES LABELS cpu)
else()
  sparkinfer_skipped_test(cpu_arm "there is no compiler for Arm, or no QEMU")
endif()
set_tests_properties(cpu_arm PROPERTIES LABELS cpu)
