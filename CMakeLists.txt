cmake_minimum_required(VERSION 3.22)
project(sparkinfer VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Runs language models inside applications, behind a C API")

option(SPARKINFER_BUILD_PROGRAM "Build the sparkinfer program and the samples" ${PROJECT_IS_TOP_LEVEL})
option(SPARKINFER_BUILD_TESTS "Build the tests" OFF)
option(SPARKINFER_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(SPARKINFER_REQUIRE_MODULES "Fail if a GPU module that is on cannot be built in full" OFF)
option(SPARKINFER_WERROR "Treat warnings as errors" OFF)

if(NOT PROJECT_IS_TOP_LEVEL)
  include(cmake/Subproject.cmake)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Components.cmake)
include(cmake/EmbedLibrary.cmake)
include(cmake/PkgConfig.cmake)

foreach(part src/base backends/cpu src/formats src/text src/plan src/models src/exec src/split
             src/conformance src/runtime src/chat/jinja src/chat/constraint src/chat src/api
             backends/gpu backends/cuda backends/hip backends/vulkan samples)
  add_subdirectory(${part})
endforeach()

set(modules "")
foreach(name cuda hip vulkan)
  if(TARGET sparkinfer_${name})
    list(APPEND modules sparkinfer_${name})
    set_target_properties(sparkinfer_${name} PROPERTIES EXPORT_NAME ${name})
  endif()
endforeach()
# Nothing links a module, so an application that adds this folder with EXCLUDE_FROM_ALL would lack it.
if(NOT PROJECT_IS_TOP_LEVEL AND modules)
  add_dependencies(sparkinfer ${modules})
endif()

if(SPARKINFER_INSTALL)
  include(cmake/Install.cmake)
  if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
    include(cmake/Packages.cmake)
  endif()
endif()

if(SPARKINFER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
