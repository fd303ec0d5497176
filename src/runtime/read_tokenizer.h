// The tokenizer that comes with a model, in any container.
#pragma once

#include "models/model.h"
#include "text/tokenizer.h"

namespace sparkinfer {

inline Tokenizer read_tokenizer(const ModelSource& source) {
    if (source.hfq() != nullptr) return Tokenizer::from_hfq(*source.hfq());
    return source.metadata() != nullptr ? Tokenizer::from_gguf(*source.metadata())
                                        : Tokenizer::from_folder(source.path());
}

}  // namespace sparkinfer
