# Models with random weights for the doctest programs. The build writes each one once.

set(tiny_models ${PROJECT_BINARY_DIR}/tests/tiny-models)
file(MAKE_DIRECTORY ${tiny_models})

# sparkinfer_model(NAME TOOL ARGUMENT...) has tests/tools/TOOL.py write NAME.gguf into that folder.
function(sparkinfer_model name tool)
  set(tools ${PROJECT_SOURCE_DIR}/tests/tools)
  set(file ${tiny_models}/${name}.gguf)
  add_custom_command(OUTPUT ${file}
    COMMAND ${Python3_EXECUTABLE} ${tools}/${tool}.py ${ARGN} ${file}
    DEPENDS ${tools}/${tool}.py ${tools}/synth_gguf.py
    COMMENT "Writing the model ${name}" VERBATIM)
  add_custom_target(model_${name} DEPENDS ${file})
endfunction()

foreach(preset llama qwen3moe qwen35 qwen35moe laguna kimi-k3)
  sparkinfer_model(${preset} synth_gguf tiny-${preset})
  list(APPEND common_models ${preset})
endforeach()
foreach(type F32 F16)
  sparkinfer_model(llama-${type} synth_gguf --type=${type} tiny-llama)
  list(APPEND common_models llama-${type})
endforeach()

# sparkinfer_use_tiny_models(PROGRAM [MODEL...]) gives test_PROGRAM those above, and any others.
function(sparkinfer_use_tiny_models program)
  target_compile_definitions(test_${program} PRIVATE TINY_MODELS="${tiny_models}/")
  foreach(model IN LISTS common_models ARGN)
    add_dependencies(test_${program} model_${model})
  endforeach()
endfunction()
