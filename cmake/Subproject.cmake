# Inside another project, the library inherits that project's flags. These changes stay in our folder.

get_directory_property(inherited COMPILE_OPTIONS)
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
string(APPEND inherited " ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}")

# Fast maths would change logits, and remove the checks for non-finite ones.
if(inherited MATCHES "-Ofast|-f[a-z-]*-math")
  add_compile_options(-fno-fast-math)
endif()

# With no build type there is no optimisation, which makes a model too slow to use.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT inherited MATCHES "(^|[ ;])-O")
  string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
endif()
