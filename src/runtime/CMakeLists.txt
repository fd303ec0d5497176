find_package(nlohmann_json 3.10 REQUIRED)

sparkinfer_component(runtime
  SOURCES batch.cpp batcher.cpp checkpoint_memory.cpp checkpoints.cpp context.cpp describe.cpp
          device_sequence.cpp devices.cpp engine.cpp fingerprint.cpp loaded_model.cpp paths.cpp
          placement.cpp prefix_cache.cpp prompt_feed.cpp running_job.cpp sampler.cpp
          sampling_defaults.cpp scheduler.cpp sequence.cpp weight_feed.cpp
          placement/arrangement.cpp placement/assembly.cpp placement/layout_search.cpp
          placement/rank_model.cpp placement/weight_staging.cpp
          drafting/companion_drafter.cpp drafting/draft_factory.cpp drafting/draft_source.cpp
          drafting/model_drafter.cpp drafting/ngram_drafter.cpp
          drafting/tap_drafter.cpp drafting/width_control.cpp
  LINK sparkinfer_plan sparkinfer_models sparkinfer_text sparkinfer_cpu sparkinfer_split
       sparkinfer_conformance nlohmann_json::nlohmann_json)
sparkinfer_embed_library(sparkinfer_runtime xxhash xxhash.h)
