sparkinfer_test(models SOURCES bad_model_test.cpp description_test.cpp rope_test.cpp twins.cpp
  LINK sparkinfer_models)

add_executable(dump_weights dump_weights.cpp)
target_link_libraries(dump_weights PRIVATE sparkinfer_models)
set_target_properties(dump_weights PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
