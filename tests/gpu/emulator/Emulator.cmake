# sparkinfer_emulated_kernels(NAME SOURCE...) makes the object library NAME. It has the portable
# families and the given sources, compiled for the host, and the fibres that run them.
function(sparkinfer_emulated_kernels name)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  sparkinfer_portable_families(portable)
  set_source_files_properties(${portable} ${ARGN} PROPERTIES LANGUAGE CXX)
  add_library(${name} OBJECT ${portable} ${ARGN} ${folder}/fibres.cpp ${folder}/kernel_table.cpp)
  target_include_directories(${name} PUBLIC ${folder})
  target_link_libraries(${name} PUBLIC sparkinfer_base)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/backends)
  target_compile_options(${name} PRIVATE -O2 -fno-strict-aliasing -fcf-protection=none
    -fsanitize=alignment -fsanitize-undefined-trap-on-error
    -ftls-model=initial-exec -fno-math-errno $<$<BOOL:${HOST_HAS_AVX2}>:-march=x86-64-v3>)
endfunction()
