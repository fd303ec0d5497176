# An application in plain C. It adds the folder LIBRARY_SOURCE if that is set, or finds the package.
cmake_minimum_required(VERSION 3.22)
project(app VERSION 7 LANGUAGES C)

if(LIBRARY_SOURCE)
  add_subdirectory(${LIBRARY_SOURCE} sparkinfer EXCLUDE_FROM_ALL)
else()
  find_package(sparkinfer 0.1 REQUIRED)
endif()

add_executable(ask ask.c)
target_link_libraries(ask PRIVATE sparkinfer::sparkinfer)

if(NOT LIBRARY_SOURCE)
  # Ships the library with the application, as docs/embedding.md describes.
  set_target_properties(ask PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  install(IMPORTED_RUNTIME_ARTIFACTS sparkinfer::sparkinfer LIBRARY DESTINATION lib)
  foreach(module cuda hip vulkan)
    if(TARGET sparkinfer::${module})
      install(IMPORTED_RUNTIME_ARTIFACTS sparkinfer::${module} LIBRARY DESTINATION lib)
    endif()
  endforeach()
endif()
install(TARGETS ask)
