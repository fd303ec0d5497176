// From the public input structs to the library's own. Each function checks all that it reads.
#pragma once

#include "chat/chat.h"
#include "runtime/loaded_model.h"
#include "sparkinfer.h"

struct sparkinfer_model {
    sparkinfer::LoadedModel loaded;
};

namespace sparkinfer::api {

// Both take null for the defaults.
Settings read_config(const sparkinfer_config* config);
si_sampler read_sampling(const sparkinfer_sampling* sampling);

// A prompt given as tokens has no text.
Prompt read_prompt(const sparkinfer_request* request, const Tokenizer& tokenizer);
ReplyOptions read_reply_options(const sparkinfer_request* request);

}  // namespace sparkinfer::api
