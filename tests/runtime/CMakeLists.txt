sparkinfer_test(runtime
  SOURCES checkpoints_test.cpp devices_test.cpp fairness_test.cpp fingerprint_test.cpp
          packing_test.cpp placement_test.cpp prefix_test.cpp scheduler_test.cpp snapshot_test.cpp
          steering_test.cpp
  LINK sparkinfer_runtime)
sparkinfer_use_tiny_models(runtime)
