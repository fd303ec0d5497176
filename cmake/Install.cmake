# What `cmake --install` puts where. Every path inside is relative, so the prefix can be moved.

include(${CMAKE_CURRENT_LIST_DIR}/Notices.cmake)

# The library looks for its modules beside itself, so they share its folder in every layout.
if(SKBUILD)
  # A wheel cannot hold links, so its library is one file without a version in its name.
  set_property(TARGET sparkinfer PROPERTY VERSION)
  set_property(TARGET sparkinfer PROPERTY SOVERSION)
  install(TARGETS sparkinfer ${modules} LIBRARY DESTINATION sparkinfer/lib)
  sparkinfer_install_notices(${SKBUILD_METADATA_DIR}/licenses)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS sparkinfer ${modules} EXPORT sparkinfer
  LIBRARY COMPONENT sparkinfer_runtime NAMELINK_COMPONENT sparkinfer_development
          DESTINATION ${CMAKE_INSTALL_LIBDIR}
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/sparkinfer.h include/sparkinfer.hpp TYPE INCLUDE
  COMPONENT sparkinfer_development)
sparkinfer_install_notices(${CMAKE_INSTALL_DATAROOTDIR}/doc/sparkinfer)

if(TARGET sparkinfer_cli)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET sparkinfer_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS sparkinfer_cli RUNTIME COMPONENT sparkinfer_program)
endif()

set(staged ${PROJECT_BINARY_DIR}/for-install)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/sparkinfer)
install(EXPORT sparkinfer NAMESPACE sparkinfer:: FILE sparkinferConfig.cmake
  DESTINATION ${package_folder} COMPONENT sparkinfer_development)
# A program written against a release works with every later one.
write_basic_package_version_file(${staged}/sparkinferConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${staged}/sparkinferConfigVersion.cmake DESTINATION ${package_folder}
  COMPONENT sparkinfer_development)

set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${pc_folder} OUTPUT_VARIABLE pc_to_prefix)
foreach(folder INCLUDEDIR LIBDIR)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_${folder} BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
             OUTPUT_VARIABLE prefix_to_${folder})
endforeach()
sparkinfer_write_pc(${staged}/sparkinfer.pc "\${pcfiledir}/${pc_to_prefix}"
  "\${prefix}/${prefix_to_INCLUDEDIR}" "\${prefix}/${prefix_to_LIBDIR}" "")
install(FILES ${staged}/sparkinfer.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
  COMPONENT sparkinfer_development)
