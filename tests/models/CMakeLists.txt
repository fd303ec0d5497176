sparkinfer_test(models SOURCES bad_model_test.cpp description_test.cpp rope_test.cpp twins.cpp
  LINK sparkinfer_models)
