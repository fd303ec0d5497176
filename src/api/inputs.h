// From the public input structs to the library's own. Each function checks all that it reads.
#pragma once

#include "chat/capabilities.h"
#include "chat/chat.h"
#include "platform/process.h"
#include "runtime/loaded_model.h"
#include "sparkinfer.h"

struct sparkinfer_model {
    sparkinfer::LoadedModel loaded;
    sparkinfer::ReplyVocabulary vocabulary{loaded.tokenizer, loaded.vocabulary_size};
    uint64_t capabilities = sparkinfer::find_capabilities(loaded.tokenizer);
    sparkinfer::Origin origin = {};
};

struct sparkinfer_chat {
    sparkinfer::Chat chat;
    sparkinfer::SamplingDefaults sampling;
    sparkinfer::Event latest = {};  // owns the strings and arrays that the caller last saw
    sparkinfer::Origin origin = {};
};

namespace sparkinfer::api {

// These take null for the defaults.
Settings read_config(const sparkinfer_config* config);
si_sampler read_sampling(const sparkinfer_sampling* sampling, const SamplingDefaults& defaults);
std::vector<float> read_bias(const sparkinfer_sampling* sampling, uint32_t vocabulary_size);

// A prompt given as tokens has no text. `engine` is null for a model that has only a vocabulary.
Prompt read_prompt(const sparkinfer_request* request, const Tokenizer& tokenizer,
                   const Engine* engine);
ReplyOptions read_reply_options(const sparkinfer_request* request, const SamplingDefaults& defaults,
                                uint32_t vocabulary_size);

}  // namespace sparkinfer::api
