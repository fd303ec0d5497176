# The shipped source of the AVX-512 set, built for AVX2. The linker meets these objects first, and
# so takes neither the library's own set nor its detection of instruction sets.
get_target_property(sources sparkinfer_cpu_avx512 SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/backends/cpu/)
add_library(cpu_emulated_kernels OBJECT ${sources})
target_include_directories(cpu_emulated_kernels
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(cpu_emulated_kernels PRIVATE sparkinfer_base)
target_compile_definitions(cpu_emulated_kernels PRIVATE SI_SET_AVX512)
target_compile_options(cpu_emulated_kernels PRIVATE
  -Og -mavx2 -mfma -mf16c -flax-vector-conversions -Wno-psabi -Wno-ignored-attributes
  "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/avx512_model.h")
set_target_properties(cpu_emulated_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

sparkinfer_test(cpu_emulated SOURCES emulated_test.cpp machine.cpp ../products_test.cpp
  LINK cpu_emulated_kernels sparkinfer_conformance ARGUMENTS "--test-case-exclude=*kernels conform")
foreach(case refusal wrong faulty only)
  sparkinfer_test_run(cpu_emulated_${case} cpu_emulated --no-skip "--test-case=fresh:*${case}*")
endforeach()
set_tests_properties(cpu_emulated PROPERTIES LABELS slow)
sparkinfer_test_run(conformance_emulated cpu_emulated "--test-case=*kernels conform")
set_tests_properties(conformance_emulated PROPERTIES LABELS cpu)
