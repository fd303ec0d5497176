find_package(nlohmann_json 3.10 REQUIRED)

sparkinfer_component(formats
  SOURCES dequantise.cpp diagnose.cpp file_head.cpp gguf.cpp gguf_metadata.cpp hfq.cpp json_file.cpp
          json_tree.cpp quantise.cpp safetensors.cpp stored_matrix.cpp
  LINK sparkinfer_platform nlohmann_json::nlohmann_json)
