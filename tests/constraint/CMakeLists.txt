sparkinfer_test(constraint
  SOURCES call_test.cpp keyword_test.cpp mask_test.cpp schema_test.cpp string_test.cpp
  LINK sparkinfer_constraint Threads::Threads)

add_executable(bench_masks bench_masks.cpp)
target_link_libraries(bench_masks PRIVATE sparkinfer_constraint)
