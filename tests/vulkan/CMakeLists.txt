if(NOT TARGET sparkinfer_vulkan)
  return()
endif()

# A stand-in for Vulkan's loader: tests/e2e/test_vulkan.py puts its folder on the library path.
add_library(sparkinfer_vulkan_stand_in SHARED stand_in_loader.cpp)
target_link_libraries(sparkinfer_vulkan_stand_in PRIVATE sparkinfer_vulkan_headers ${CMAKE_DL_LIBS})
# Once it was unloaded, its name would find the real loader, which stays.
target_link_options(sparkinfer_vulkan_stand_in PRIVATE LINKER:-z,nodelete)
set_target_properties(sparkinfer_vulkan_stand_in PROPERTIES OUTPUT_NAME vulkan SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/vulkan-stand-in)
