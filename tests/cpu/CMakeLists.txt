sparkinfer_test(cpu
  SOURCES backend_test.cpp cpu_features_test.cpp definitions_test.cpp kernel_sets_test.cpp
          mxfp8_test.cpp thread_pool_test.cpp
  LINK sparkinfer_conformance)

foreach(set avx2 avx512)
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
