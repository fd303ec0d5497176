sparkinfer_component(models
  SOURCES architectures/llama.cpp architectures/qwen3.cpp architectures/qwen3moe.cpp
          architectures/qwen35.cpp architectures/qwen35moe.cpp architectures/gemma3.cpp
          architectures/granite.cpp architectures/mistral3.cpp architectures/phi3.cpp
          architectures/qwen2.cpp architectures/smollm3.cpp architectures/gemma4.cpp
          architectures/gpt_oss.cpp architectures/lfm2.cpp architectures/nemotron_h.cpp
          architectures/deepseek2.cpp
          architectures/kimi_k3.cpp architectures/laguna.cpp channel_delta.cpp latent_attention.cpp
          attention.cpp delta_rule.cpp feed_forward.cpp folder_checkpoint.cpp gguf_checkpoint.cpp
          gguf_spellings.cpp model.cpp parts.cpp rope.cpp settings.cpp
          tensor_reader.cpp unread_settings.cpp weight_builder.cpp weights.cpp
          drafters/block.cpp drafters/drafters.cpp drafters/mtp.cpp
  LINK sparkinfer_formats)
