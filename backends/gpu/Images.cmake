# sparkinfer_embed_images(MODULE NAME...) packs each file kernels-NAME of the current build folder,
# and gives them to MODULE as gpu::embedded_code().
function(sparkinfer_embed_images module)
  find_program(SPARKINFER_ZSTD zstd REQUIRED)
  set(packed "")
  set(target_list "")
  foreach(name IN LISTS ARGN)
    set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels-${name})
    add_custom_command(OUTPUT ${image}.zst
      COMMAND ${SPARKINFER_ZSTD} -q -f -15 ${image} -o ${image}.zst
      DEPENDS ${image} COMMENT "Packing the kernels for ${name}" VERBATIM)
    list(APPEND packed ${image}.zst)
    string(APPEND target_list " X(${name})")
  endforeach()

  set(source ${CMAKE_CURRENT_BINARY_DIR}/images.cpp)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/images.cpp.in ${source} @ONLY)
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${packed}")
  add_library(${module}_images OBJECT ${source} ${packed})
  # A compiler cache does not see the files that the assembler includes, so this one bypasses it.
  set_target_properties(${module}_images PROPERTIES CXX_COMPILER_LAUNCHER "")
  target_link_libraries(${module} PRIVATE ${module}_images)
  sparkinfer_embed_zstd(${module})
  target_include_directories(${module}_images
    PRIVATE $<TARGET_PROPERTY:${module},INCLUDE_DIRECTORIES>)
endfunction()
