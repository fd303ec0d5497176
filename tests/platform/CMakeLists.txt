sparkinfer_test(platform SOURCES cpu_features_test.cpp model_file_test.cpp platform_test.cpp thread_pool_test.cpp
  LINK sparkinfer_platform)
