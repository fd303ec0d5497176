sparkinfer_component(gpu
  SOURCES batch_layout.cpp memory_plan.cpp model.cpp module.cpp narrow_layout.cpp panel_plan.cpp path_declines.cpp
          schedule.cpp schedule_attention.cpp schedule_delta.cpp schedule_draft.cpp
          schedule_latent.cpp schedule_narrow.cpp schedule_prepared.cpp schedule_wide.cpp
          support.cpp weight_loader.cpp wide_products.cpp
  LINK sparkinfer_base)
set_target_properties(sparkinfer_gpu PROPERTIES EXCLUDE_FROM_ALL ON)

# sparkinfer_portable_families(VARIABLE) lists the sources of the families that every image has.
function(sparkinfer_portable_families variable)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/families/*.cu)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# sparkinfer_gpu_module(TARGET FILE_NAME SOURCES...) joins the shared host code and a vendor's driver.
function(sparkinfer_gpu_module target file_name)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE sparkinfer_gpu)
  target_link_options(${target} PRIVATE LINKER:--undefined=sparkinfer_backend LINKER:--no-undefined
    LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/module.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name})
endfunction()
