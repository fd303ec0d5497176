# The licences that a binary must carry: ours, and those of the libraries compiled into it.

# sparkinfer_install_notice(FOLDER COMPONENT NAME PACKAGE...) copies a library's licence from the
# first of the system's PACKAGEs that has one, unless SPARKINFER_<NAME>_NOTICE names the file.
function(sparkinfer_install_notice folder component name)
  set(places "")
  foreach(package IN LISTS ARGN)
    list(APPEND places /usr/share/doc/${package} /usr/share/licenses/${package})
  endforeach()
  find_file(SPARKINFER_${name}_NOTICE PATHS ${places} NO_DEFAULT_PATH
    NAMES copyright LICENSE LICENSE.md LICENSE.MIT LICENCE LICENCE.md COPYING)
  if(SPARKINFER_${name}_NOTICE)
    file(REAL_PATH ${SPARKINFER_${name}_NOTICE} notice)
    install(FILES ${notice} DESTINATION ${folder}/third-party RENAME ${name}.txt
            COMPONENT ${component})
  else()
    install(CODE "message(WARNING \"The licence of ${name} was not found. Before you distribute \"
                  \"this build, name its file with -DSPARKINFER_${name}_NOTICE.\")"
            COMPONENT ${component})
  endif()
endfunction()

function(sparkinfer_install_notices folder)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${folder} RENAME copyright
          COMPONENT sparkinfer_runtime)
  install(FILES ${PROJECT_SOURCE_DIR}/NOTICE DESTINATION ${folder} COMPONENT sparkinfer_runtime)
  sparkinfer_install_notice(${folder} sparkinfer_runtime pcre2 libpcre2-dev pcre2-syntax pcre2)
  sparkinfer_install_notice(${folder} sparkinfer_runtime utf8proc libutf8proc-dev utf8proc libutf8proc)
  sparkinfer_install_notice(${folder} sparkinfer_runtime json nlohmann-json3-dev json-devel nlohmann-json)
  sparkinfer_install_notice(${folder} sparkinfer_runtime zstd libzstd-dev libzstd zstd)
  sparkinfer_install_notice(${folder} sparkinfer_runtime xxhash libxxhash-dev xxhash-libs xxhash)
  if(TARGET sparkinfer_vulkan)
    # Not every package of VMA has its licence as a file, but its one header opens with it.
    file(READ ${SPARKINFER_VMA_INCLUDE}/vk_mem_alloc.h header LIMIT 4096)
    string(REGEX MATCH "^(//[^\n]*\n)+" licence "${header}")
    file(WRITE ${PROJECT_BINARY_DIR}/for-install/vma.txt "${licence}")
    install(FILES ${PROJECT_BINARY_DIR}/for-install/vma.txt DESTINATION ${folder}/third-party
            COMPONENT sparkinfer_runtime)
  endif()
  if(TARGET sparkinfer_cli)
    sparkinfer_install_notice(${folder} sparkinfer_program cli11 libcli11-dev cli11-devel cli11)
    sparkinfer_install_notice(${folder} sparkinfer_program httplib libcpp-httplib-dev
                              cpp-httplib-devel cpp-httplib httplib)
  endif()
endfunction()
