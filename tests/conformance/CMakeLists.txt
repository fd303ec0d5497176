sparkinfer_test(conformance SOURCES cpu_kernel_sets_test.cpp faults_test.cpp
  LINK sparkinfer_conformance ARGUMENTS "--test-case-exclude=*kernels conform")

# Each set is a test of its own, so that a CPU which lacks one skips that alone.
set(sets portable)
if(TARGET sparkinfer_cpu_avx512)
  list(APPEND sets AVX2 AVX-VNNI AVX-512)
endif()
foreach(set IN LISTS sets)
  sparkinfer_test_run(conformance_${set} conformance "--test-case=the ${set} kernels conform")
  set_tests_properties(conformance_${set} PROPERTIES LABELS slow)
endforeach()
