find_package(nlohmann_json 3.10 REQUIRED)

sparkinfer_component(text
  SOURCES added_tokens.cpp bpe_tables.cpp byte_alphabet.cpp from_folder.cpp from_gguf.cpp
          gguf_families.cpp infill.cpp markers.cpp merger.cpp pattern.cpp pipeline.cpp
          tokenizer.cpp tokenizer_json.cpp unicode.cpp utf8.cpp vocabulary.cpp
  LINK sparkinfer_formats sparkinfer_platform nlohmann_json::nlohmann_json)
sparkinfer_embed_library(sparkinfer_text pcre2-8 pcre2.h)
sparkinfer_embed_library(sparkinfer_text utf8proc utf8proc.h)
