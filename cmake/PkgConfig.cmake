# sparkinfer_write_pc(FILE PREFIX INCLUDEDIR LIBDIR LINK_FLAGS) writes a pkg-config file.
function(sparkinfer_write_pc file pc_prefix pc_includedir pc_libdir pc_link_flags)
  foreach(path pc_prefix pc_includedir pc_libdir)
    string(REPLACE " " "\\ " ${path} "${${path}}")
  endforeach()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/sparkinfer.pc.in ${file} @ONLY)
endfunction()

# Programs linked against the build tree run where they are, so this one sets a run path.
sparkinfer_write_pc(${PROJECT_BINARY_DIR}/pkgconfig/sparkinfer.pc ${PROJECT_BINARY_DIR}
  ${PROJECT_SOURCE_DIR}/include "\${prefix}/lib" " -Wl,-rpath,\${libdir}")
