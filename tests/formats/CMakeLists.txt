sparkinfer_test(formats SOURCES blocks_test.cpp gguf_test.cpp safetensors_test.cpp
  LINK sparkinfer_formats)
