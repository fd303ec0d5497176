sparkinfer_test(conformance SOURCES cpu_kernel_sets_test.cpp faults_test.cpp
  LINK sparkinfer_conformance)
