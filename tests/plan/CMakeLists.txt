sparkinfer_test(plan SOURCES lower_test.cpp passes_test.cpp LINK sparkinfer_plan sparkinfer_models)
sparkinfer_use_tiny_models(plan)
