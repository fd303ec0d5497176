option(SPARKINFER_VULKAN "Build the Vulkan module if glslc, Vulkan's headers and VMA are found" ON)

if(NOT SPARKINFER_VULKAN)
  return()
endif()
set(kits ENV VULKAN_SDK ${PROJECT_SOURCE_DIR}/.venv/vulkan)
find_program(SPARKINFER_GLSLC glslc HINTS ${kits} PATH_SUFFIXES bin)
find_path(SPARKINFER_VULKAN_INCLUDE vulkan/vulkan_core.h HINTS ${kits} PATH_SUFFIXES include)
find_path(SPARKINFER_VMA_INCLUDE vk_mem_alloc.h HINTS ${kits} PATH_SUFFIXES include include/vma vma)

set(obstacle "")
if(NOT SPARKINFER_GLSLC OR NOT SPARKINFER_VULKAN_INCLUDE OR NOT SPARKINFER_VMA_INCLUDE)
  set(obstacle "glslc, Vulkan's headers or vk_mem_alloc.h are missing")
else()
  file(STRINGS ${SPARKINFER_VULKAN_INCLUDE}/vulkan/vulkan_core.h has_matrices
       REGEX "^#define VK_NV_cooperative_matrix2 1")
  execute_process(COMMAND ${SPARKINFER_GLSLC} --target-env=vulkan1.3 -o /dev/null
                          ${CMAKE_CURRENT_SOURCE_DIR}/shaders/narrow_product.comp
                  RESULT_VARIABLE glslc_failed OUTPUT_QUIET ERROR_VARIABLE glslc_errors)
  if(NOT has_matrices)
    set(obstacle "the headers in ${SPARKINFER_VULKAN_INCLUDE} are older than 1.3.300")
  elseif(glslc_failed AND glslc_errors MATCHES "extension not supported")
    set(obstacle "${SPARKINFER_GLSLC} is too old for integer dot products")
  endif()
endif()
if(obstacle)
  sparkinfer_leave_out("the Vulkan module cannot be built: ${obstacle}")
  # The next run looks again, since scripts/deps may have installed newer ones.
  unset(SPARKINFER_GLSLC CACHE)
  unset(SPARKINFER_VULKAN_INCLUDE CACHE)
  return()
endif()

# Drivers optimise, after the specialisation constants are known. glslc could only reorder sums.
file(GLOB shaders CONFIGURE_DEPENDS shaders/*.comp)
set(names "")
foreach(shader IN LISTS shaders)
  cmake_path(GET shader STEM name)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels-${name})
  add_custom_command(OUTPUT ${image}
    COMMAND ${SPARKINFER_GLSLC} --target-env=vulkan1.3 $<$<BOOL:${SPARKINFER_WERROR}>:-Werror>
            -MD -MF ${image}.d ${shader} -o ${image}
    DEPENDS ${shader} DEPFILE ${image}.d
    COMMENT "Compiling the shader ${name}" COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND names ${name})
endforeach()

# Only Vulkan's own folders are exposed: a kit's include folder has other libraries' headers too.
set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${headers})
foreach(folder vulkan vk_video)
  file(CREATE_LINK ${SPARKINFER_VULKAN_INCLUDE}/${folder} ${headers}/${folder} SYMBOLIC)
endforeach()
file(CREATE_LINK ${SPARKINFER_VMA_INCLUDE}/vk_mem_alloc.h ${headers}/vk_mem_alloc.h SYMBOLIC)
add_library(sparkinfer_vulkan_headers INTERFACE)
target_include_directories(sparkinfer_vulkan_headers SYSTEM INTERFACE ${headers})
target_compile_definitions(sparkinfer_vulkan_headers INTERFACE VK_NO_PROTOTYPES)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(sparkinfer_vulkan MODULE ${sources})
set_target_properties(sparkinfer_vulkan PROPERTIES OUTPUT_NAME sparkinfer-vulkan)
target_link_libraries(sparkinfer_vulkan PRIVATE sparkinfer_base sparkinfer_vulkan_headers)
target_include_directories(sparkinfer_vulkan PRIVATE ..)
# Vulkan's structs are made to be zero but for the fields that one names.
target_compile_options(sparkinfer_vulkan PRIVATE -Wno-missing-field-initializers)
target_link_options(sparkinfer_vulkan PRIVATE LINKER:--no-undefined
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/backends/gpu/module.map)
include(../gpu/Images.cmake)
sparkinfer_embed_images(sparkinfer_vulkan ${names})
sparkinfer_embed_library(sparkinfer_vulkan xxhash xxhash.h)
