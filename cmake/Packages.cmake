# `cpack` makes a tarball and, where Debian's tools are installed, a .deb.

set(CPACK_GENERATOR TGZ)
find_program(SPARKINFER_SHLIBDEPS dpkg-shlibdeps)
if(SPARKINFER_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_CONTACT "The libsparkinfer project" CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_FILE_NAME sparkinfer-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "The shared library with its backend modules, its header, and the sparkinfer program.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
# `shlibs` gives applications' own packages their dependency on this one.
set(control ${PROJECT_BINARY_DIR}/for-install/debian)
file(WRITE ${control}/shlibs
  "libsparkinfer ${PROJECT_VERSION_MAJOR} sparkinfer (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/shlibs)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

include(CPack)
