find_package(nlohmann_json 3.10 REQUIRED)

sparkinfer_component(formats
  SOURCES diagnose.cpp file_head.cpp gguf.cpp gguf_metadata.cpp hfq.cpp json_file.cpp json_tree.cpp
          model_path.cpp ollama_store.cpp safetensors.cpp stored_matrix.cpp
  LINK sparkinfer_base nlohmann_json::nlohmann_json)
