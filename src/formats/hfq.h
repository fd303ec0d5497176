// The HFQ container: Hugging Face's settings, tokenizer and tensor names, in one file.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "formats/tensor.h"

namespace sparkinfer {

struct Hfq {
    std::shared_ptr<ModelFile> file;
    std::shared_ptr<const nlohmann::json> metadata;  // with an object `config`
    TensorMap tensors;  // dimensions past the fourth are folded into it
};

// By the file's first bytes, whatever its name.
bool is_hfq(const std::string& path);
Hfq open_hfq(const std::string& path);

}  // namespace sparkinfer
