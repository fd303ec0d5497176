sparkinfer_test(split SOURCES layouts_test.cpp LINK sparkinfer_runtime)
sparkinfer_use_tiny_models(split ${speculation_models})
set_tests_properties(split PROPERTIES TIMEOUT 300)

# The program links it, so that the library finds it already loaded under NCCL's name.
add_library(stand_in_nccl SHARED stand_in_nccl.cpp)
set_target_properties(stand_in_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

sparkinfer_test(split_executor SOURCES executor_test.cpp
  LINK sparkinfer_runtime sparkinfer_gpu stand_in_nccl)
sparkinfer_use_tiny_models(split_executor)
set_tests_properties(split_executor PROPERTIES TIMEOUT 300)
