# tests/e2e/test_drafters.py drives it.
add_executable(drafter_probe probe.cpp)
target_link_libraries(drafter_probe PRIVATE sparkinfer_runtime)
target_compile_options(drafter_probe PRIVATE -O1)
