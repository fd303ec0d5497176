# A sanitizer has its own malloc, which these tests replace.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()

sparkinfer_gpu_module(idle_module sparkinfer-cuda idle_driver.cpp)
set_target_properties(idle_module PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/idle)
target_include_directories(idle_module PRIVATE ..)

# For tests/e2e/test_faults.py.
add_executable(test_faults faults.cpp sweep.cpp)
target_include_directories(test_faults PRIVATE ..)
target_link_libraries(test_faults PRIVATE sparkinfer ${CMAKE_DL_LIBS})
target_compile_options(test_faults PRIVATE -O1 -U_FORTIFY_SOURCE)
set_target_properties(test_faults PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(test_faults idle_module)

if(TARGET sparkinfer_vulkan)
  add_library(idle_loader SHARED idle_loader.cpp)
  target_include_directories(idle_loader PRIVATE ..)
  target_link_libraries(idle_loader PRIVATE sparkinfer_vulkan_headers ${CMAKE_DL_LIBS})
  target_compile_options(idle_loader PRIVATE -Wno-missing-field-initializers)
  set_target_properties(idle_loader PROPERTIES OUTPUT_NAME vulkan SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/idle)
  add_dependencies(test_faults idle_loader sparkinfer_vulkan)
endif()
