include(CheckCSourceCompiles)
find_package(nlohmann_json 3.10 REQUIRED)

# Links a C library's static archive, so that it can be hidden inside libsparkinfer. An archive that
# is missing, or cannot go into a shared object, gives way to the shared library.
function(sparkinfer_embed_library name header)
  find_path(SPARKINFER_${name}_INCLUDE ${header} REQUIRED)
  find_library(SPARKINFER_${name}_ARCHIVE
    ${CMAKE_STATIC_LIBRARY_PREFIX}${name}${CMAKE_STATIC_LIBRARY_SUFFIX})
  set(library ${SPARKINFER_${name}_ARCHIVE})
  if(library)
    set(CMAKE_REQUIRED_LINK_OPTIONS -shared)
    set(CMAKE_REQUIRED_LIBRARIES -Wl,--whole-archive ${library} -Wl,--no-whole-archive)
    check_c_source_compiles("int main(void) { return 0; }" SPARKINFER_${name}_EMBEDS)
  endif()
  if(SPARKINFER_${name}_EMBEDS)
    cmake_path(GET library FILENAME archive)
    target_link_options(sparkinfer_text INTERFACE LINKER:--exclude-libs,${archive})
  else()
    find_library(SPARKINFER_${name}_LIBRARY ${name} REQUIRED)
    set(library ${SPARKINFER_${name}_LIBRARY})
  endif()
  target_include_directories(sparkinfer_text SYSTEM PRIVATE ${SPARKINFER_${name}_INCLUDE})
  target_link_libraries(sparkinfer_text PRIVATE ${library})
endfunction()

sparkinfer_component(text
  SOURCES added_tokens.cpp bpe_tables.cpp byte_alphabet.cpp from_folder.cpp from_gguf.cpp
          merger.cpp pattern.cpp pipeline.cpp tokenizer.cpp tokenizer_json.cpp unicode.cpp utf8.cpp
          vocabulary.cpp
  LINK sparkinfer_formats sparkinfer_platform nlohmann_json::nlohmann_json)
sparkinfer_embed_library(pcre2-8 pcre2.h)
sparkinfer_embed_library(utf8proc utf8proc.h)
