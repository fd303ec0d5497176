sparkinfer_test(platform SOURCES platform_test.cpp LINK sparkinfer_platform)
